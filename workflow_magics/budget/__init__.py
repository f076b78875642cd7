"""Axes, their resolution, prices, the gate and the ledger. No I/O here; time comes from the event loop."""
