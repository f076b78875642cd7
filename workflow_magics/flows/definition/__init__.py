"""Reads and checks a flow's JSON, before anything runs."""
