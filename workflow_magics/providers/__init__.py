"""Talking to one kind of model. A provider sends one request at a time, and counts nothing."""
