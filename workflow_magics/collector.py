"""Keeps Python's cycle collector from walking the whole heap again and again while it grows fast."""

import contextlib
import gc
import threading
from collections.abc import Iterator

_YOUNG_OBJECTS = 200_000  # between collections. At Python's own 700, they add about a quarter to a call's CPU time

_lock = threading.Lock()
_displaced: list[tuple[int, ...]] = []


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """Makes collections rarer within the block."""
    with _lock:
        _displaced.append(thresholds := gc.get_threshold())
        if 0 < thresholds[0] < _YOUNG_OBJECTS:
            gc.set_threshold(_YOUNG_OBJECTS, *thresholds[1:])
    try:
        yield
    finally:
        if gc.isenabled() and 0 < _displaced[-1][0] < gc.get_count()[0]:
            gc.collect(1)  # one is due, and would otherwise walk all that the block made once for each generation
        with _lock:  # fan-outs end in any order, and the last to end puts back what the first found
            gc.set_threshold(*_displaced.pop())
