"""Programs that some tests need, and that pip cannot install."""

import os
import shutil

import pytest


def required(*names):
    """The path of the first of these that is installed."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{names[0]} is not installed")
