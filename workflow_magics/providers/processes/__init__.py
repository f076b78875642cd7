"""Models that are other programs."""
