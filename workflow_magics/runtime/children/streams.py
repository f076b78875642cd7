"""Shows a child's reply as it comes, for a run that streams."""

import string
from collections.abc import Awaitable, Callable

from workflow_magics.providers.base import Turn
from workflow_magics.providers.streaming import LISTENER
from workflow_magics.records.journal.keys import Keys
from workflow_magics.records.state import RunState

Send = Callable[[int | None], Awaitable[Turn]]  # is given the output limit

_KEPT_CHARACTERS = 8000  # of its end, which is more than any view shows
_IN_A_KEY = string.ascii_letters + string.digits + "-_.+/=~"


def shown(send: Send, state: RunState, call: int, keys: Keys) -> Send:
    """Wraps one request so that its text is in `state.streams` until it ends."""
    written = ""

    def add(piece: str) -> None:
        nonlocal written
        written = keys.without(written + piece)[-_KEPT_CHARACTERS:]
        if whole_words := written.rstrip(_IN_A_KEY):  # its last word may yet turn out to be a key
            state.streams[call] = whole_words

    async def streamed(output_limit: int | None) -> Turn:
        token = LISTENER.set(add)
        try:
            return await send(output_limit)
        finally:
            LISTENER.reset(token)
            state.streams.pop(call, None)

    return streamed
