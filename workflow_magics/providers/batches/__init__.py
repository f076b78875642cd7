"""Vendors' batch APIs: submitting a batch, finding one whose id was lost, and collecting its results."""
