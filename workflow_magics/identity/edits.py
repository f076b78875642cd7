"""Follows the data that functions were built with, and tells a user's edit from a function's own bookkeeping.

What changes while a function that holds it is running, such as a counter or a cache, is that function's own. It goes
on counting as it was before, or no answer would be found again. Any other change is an edit.
"""

import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

Parts = dict[Any, Any]

WHOLE = ""  # the part that stands for all of a container's contents
# Data that takes longer than this to read gets a twentieth of the time, after a burst of so many seconds' worth.
_QUICK_SECONDS = 0.0005
_SHARE = 20
_BURST_SECONDS = 1.0
_ABSENT = object()

_watched: dict[tuple[int, Callable[[Any], Parts]], "Watched"] = {}
_slow: set["Watched"] = set()


class Watched:
    """One container, object or variable. `first` and `now` are its parts, as first seen and as last edited.

    `asked` maps a request's digest under the data as first seen to those that it had after later edits.
    """

    def __init__(self, holder: Any, read: Callable[[Any], Parts]) -> None:
        key = id(holder), read
        self._held: Any = None
        self._reference: weakref.ref[Any] | None = None
        try:
            self._reference = weakref.ref(holder, lambda _, forget=_watched.pop: forget(key, None))  # type: ignore[misc]
        except TypeError:  # a list or a dict. Holding it keeps its id from being reused.
            self._held = holder
        self._read, self._size = read, _size(holder)
        self._own: set[Any] = set()
        self._running, self._ran = 0, False
        self._due = self._seconds = 0.0
        self.first = self.now = self._timed(holder)
        self.asked: dict[str, list[str]] = {}

    @property
    def edited(self) -> bool:
        return self.now is not self.first

    def refresh(self) -> None:
        """Reads it again, unless it is large, has kept its length and was read a moment ago."""
        holder = self._reference() if self._reference else self._held
        if WHOLE in self._own or holder is None:
            return
        size, self._size = self._size, _size(holder)
        if self._due and size == self._size and time.monotonic() < self._due:
            return
        try:
            parts, now = self._timed(holder), self.now
        except Exception:
            if not self._ran:
                raise
            return  # a thread of its function is changing it
        changed = {name for name in parts.keys() | now.keys() if not _same(parts, now, name)} - self._own
        if self._ran:
            self._own |= changed
        elif changed:
            kept = {name: part for name, part in now.items() if name not in changed}
            self.now = kept | {name: part for name, part in parts.items() if name in changed}
        self._ran = self._running > 0

    def _timed(self, holder: Any) -> Parts:
        began = time.monotonic()
        parts = self._read(holder)
        before, self._seconds = self._seconds, time.monotonic() - began
        if (seconds := min(before, self._seconds)) > _QUICK_SECONDS:  # one slow reading may be the machine's fault
            self._due = max(self._due, began - _BURST_SECONDS) + _SHARE * seconds
            _slow.add(self)
        return parts


def watch(holder: Any, read: Callable[[Any], Parts]) -> Watched:
    """Gives what `read` finds in `holder`, brought up to date."""
    if watched := _watched.get((id(holder), read)):
        watched.refresh()
        return watched
    return _watched.setdefault((id(holder), read), Watched(holder, read))


class Running:
    """Takes what changes in this data during a `with` block for the work of the functions that hold it."""

    def __init__(self, data: tuple[Watched, ...]) -> None:
        self._data = data

    def __enter__(self) -> None:
        for each in self._data:
            each._running, each._ran = each._running + 1, True

    def __exit__(self, *_: object) -> None:
        for each in self._data:
            each._running -= 1
            if not each._running:
                each.refresh()


def catch_up() -> None:
    """Reads what a run left unread, so that the next edit is seen as one, and forgets data that nobody else holds."""
    for each in list(_slow):
        each._due = 0.0
        if each._ran:
            each.refresh()
        each._due = 0.0
        _slow.discard(each)
    for key, each in _watched.copy().items():  # listing the items could start a collection, which removes some
        if each._reference is None and sys.getrefcount(each._held) <= 2:  # ours, and the argument
            _watched.pop(key, None)


def _same(one: Parts, other: Parts, name: Any) -> bool:
    mine, theirs = one.get(name, _ABSENT), other.get(name, _ABSENT)
    return mine is theirs or (type(mine) is type(theirs) is str and mine == theirs)


def _size(holder: Any) -> int | None:
    return len(holder) if isinstance(holder, list | dict | set) else None
