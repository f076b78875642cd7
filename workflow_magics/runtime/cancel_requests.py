"""Lets another process stop a run, by leaving a request in its folder."""

import threading
from collections.abc import Callable

from workflow_magics.records.store import RunFolder

POLL_SECONDS = 0.2


def watch(folder: RunFolder, on_request: Callable[[str], None]) -> Callable[[], None]:
    """Until the returned function is called. In a thread, so that an idle run leaves its loop idle."""
    over = threading.Event()

    def poll() -> None:
        while not over.wait(POLL_SECONDS):
            if (reason := folder.take_cancel_request()) is not None:
                on_request(reason)

    threading.Thread(target=poll, name=f"workflow {folder.id}", daemon=True).start()
    return over.set
