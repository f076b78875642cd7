"""Vendors' batch APIs: submitting a batch, finding one whose id was lost, and collecting its results.

pydantic-ai writes the requests. The rest goes through the vendors' own SDKs, since its `batch_create` leaves nothing to
find a batch by if the process dies before the id comes back.
"""
