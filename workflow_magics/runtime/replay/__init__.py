"""Decides whether a call needs a child, or has its answer in the store."""
