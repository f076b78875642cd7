"""Outputs that outlast a reload of the page.

A reloaded page has only what was last saved, and it ignores updates to the outputs of an execution that it did not ask
for. So the kernel remembers what each cell shows, and the Lab extension's `reloads-plugin.ts` asks it for that.
"""

import contextvars
import time
import uuid
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

TARGET = "workflow-magics"

_by_cell: dict[str, list["Output"]] = {}  # of each cell's latest execution


class Output:
    """Displays a MIME bundle in the running cell. Its plain text stands for a widget whose kernel has gone."""

    def __init__(self, data: dict[str, Any]) -> None:
        kernel: Any = getattr(get_ipython(), "kernel")  # noqa: B009
        request = kernel.get_parent("shell")
        self._cell, self._request = request.get("metadata", {}).get("cellId"), request["header"]["msg_id"]
        self._began, self._metadata = time.time(), {TARGET: uuid.uuid4().hex}
        self._data = data
        self._context = contextvars.copy_context()  # which is how the kernel knows whose output this is
        self._handle = display(self._data, raw=True, metadata=self._metadata, display_id=True)
        if self._cell:
            kernel.comm_manager.register_target(TARGET, _tell)
            beside = [each for each in _by_cell.get(self._cell, ()) if each._request == self._request]
            _by_cell[self._cell] = [*beside, self]

    def replace(self, data: dict[str, Any]) -> None:
        self._data = data
        self._context.run(self._handle.update, data, raw=True, metadata=self._metadata)
        self._context = contextvars.Context()  # or it would keep the whole run in memory

    def _as_message(self) -> dict[str, Any]:
        where = {"cell": self._cell, "request": self._request, "began": self._began}
        return where | {"data": self._data, "metadata": self._metadata}


def _tell(comm: Any, _: object) -> None:
    comm.send({"shown": [each._as_message() for outputs in list(_by_cell.values()) for each in outputs]})
    comm.close()
