"""Coding agents as models."""
