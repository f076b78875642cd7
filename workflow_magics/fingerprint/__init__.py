"""Stable names for requests and functions: equal across kernels, different after an edit."""

from workflow_magics.fingerprint.hashing import NotData, digest, function_name
from workflow_magics.fingerprint.identity import Fingerprint, Scheme, Snapshot
from workflow_magics.fingerprint.settings import matched_settings

__all__ = [
    "Fingerprint",
    "NotData",
    "Scheme",
    "Snapshot",
    "digest",
    "function_name",
    "matched_settings",
]
