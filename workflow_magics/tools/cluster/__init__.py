"""Runs users' code on a Dask cluster."""
