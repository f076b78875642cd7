"""Outside programs: those that pip cannot install, and those that should have ended."""

import contextlib
import os
import shutil
import time

import psutil
import pytest


def required(*names):
    """Gives the path of the first of these that is installed. A test that calls this is marked `slow`."""
    return next(filter(None, map(shutil.which, names)), None) or unavailable(f"{names[0]} is not installed")


def unavailable(reason):
    """Skips the test, or in CI fails it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def has_ended(pid):
    """Waits a little, since a signal takes a moment to land."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process, deadline = psutil.Process(int(pid)), time.monotonic() + 10
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True
