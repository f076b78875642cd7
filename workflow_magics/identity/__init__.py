"""Stable names for requests and functions: equal across kernels, different after an edit."""

from workflow_magics.identity.fingerprints import Digests, Fingerprint, Scheme
from workflow_magics.identity.hashing import NotData, digest, function_name
from workflow_magics.identity.settings import matched_settings

__all__ = [
    "Digests",
    "Fingerprint",
    "NotData",
    "Scheme",
    "digest",
    "function_name",
    "matched_settings",
]
