"""Axes, their resolution, and the gate. No I/O here; time comes from the event loop."""
