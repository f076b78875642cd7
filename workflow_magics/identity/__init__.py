"""Stable names for requests and functions: equal across kernels, different after an edit."""

from workflow_magics.identity.fingerprints import Fingerprint, Scheme, Snapshot
from workflow_magics.identity.hashing import NotData, digest, function_name
from workflow_magics.identity.settings import matched_settings

__all__ = [
    "Fingerprint",
    "NotData",
    "Scheme",
    "Snapshot",
    "digest",
    "function_name",
    "matched_settings",
]
