"""Branches: where code is in a run, what it inherits there, and the window under which they begin."""
