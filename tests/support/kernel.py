"""A real ipykernel, driven as a notebook front end drives it."""

import contextlib
import signal
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel

PATIENCE_SECONDS = 180


@dataclass
class Cell:
    """What running a cell left: `displays` as they stand at the end, and every message on the way."""

    status: str = ""
    stdout: str = ""
    stderr: str = ""
    result: str | None = None
    traceback: str = ""
    page: str = ""
    displays: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    @property
    def report(self):
        """The one thing on display, as its MIME bundle."""
        [shown] = self.displays.values()
        return shown

    def take(self, message):
        self.messages.append(message)
        content = message["content"]
        match message["msg_type"]:
            case "stream":
                setattr(self, content["name"], getattr(self, content["name"]) + content["text"])
            case "execute_result":
                self.result = content["data"]["text/plain"]
            case "error":
                self.traceback = "\n".join(content["traceback"])
            case "display_data" | "update_display_data":
                self.displays[content.get("transient", {}).get("display_id") or len(self.messages)] = content["data"]


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def submit(self, code, *, headless=False):
        self._request = self._client.execute(code, allow_stdin=not headless, stop_on_error=False)
        self._cell = Cell()

    def wait_for(self, condition):
        """The first message of the running cell, from here on, that meets the condition."""
        while True:
            message = self._client.get_iopub_msg(timeout=PATIENCE_SECONDS)
            if message["parent_header"].get("msg_id") == self._request:
                self._cell.take(message)
                if condition(message):
                    return message

    def wait_for_print(self, text):
        self.wait_for(lambda _: text in self._cell.stdout)

    def finish(self):
        self.wait_for(lambda message: message["content"].get("execution_state") == "idle")
        while (reply := self._client.get_shell_msg(timeout=PATIENCE_SECONDS))["msg_type"] != "execute_reply":
            pass
        self._cell.status = reply["content"]["status"]
        self._cell.page = "".join(page["data"]["text/plain"] for page in reply["content"].get("payload", ()))
        return self._cell

    def run(self, code, **how):
        self.submit(code, **how)
        return self.finish()

    def ok(self, code, **how):
        cell = self.run(code, **how)
        assert (cell.status, cell.stderr) == ("ok", ""), cell.traceback or cell.stderr
        return cell

    def value(self, expression):
        return eval(self.ok(f"print(repr(({expression})))").stdout, {})

    def complete(self, code):
        return self._client.complete(code, reply=True, timeout=PATIENCE_SECONDS)["content"]["matches"]

    def interrupt(self):
        self._manager.interrupt_kernel()

    def restart(self):
        """Kills the process, as a crash would. A plain restart interrupts it first."""
        self._manager.signal_kernel(signal.SIGKILL)
        self._manager.restart_kernel(now=True)
        self._client.wait_for_ready(PATIENCE_SECONDS)
        self.load()

    def load(self):
        self.ok("%load_ext workflow_magics")


@contextlib.contextmanager
def started(folder):
    manager, client = start_new_kernel(startup_timeout=PATIENCE_SECONDS, cwd=str(folder))
    try:
        kernel = Kernel(manager, client)
        kernel.load()
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
