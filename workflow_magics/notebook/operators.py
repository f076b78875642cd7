"""The person at the notebook or the terminal, as a run's operator. Questions come one at a time."""

import asyncio
import contextlib
import html
import signal
from collections.abc import Iterator
from typing import Any

from IPython.display import display

from workflow_magics.views import text

QUESTION_LENGTH = 50_000
# So that the second half of a double click cannot answer a question that nobody has read.
BETWEEN_QUESTIONS_SECONDS = 0.5
_WAKE_SECONDS = 0.1

_PANEL = """<div class="tex2jax_ignore mathjax_ignore" role="alert" style="font-size:13px;line-height:20px">
<b>Waiting for your approval</b>
<div style="max-height:320px;overflow:auto;white-space:pre-wrap;overflow-wrap:break-word{style}"
>{question}</div></div>"""


class Buttons:
    """Asks with buttons: in the live view's `slot` if it has been given one, or else in an output of their own."""

    def __init__(self) -> None:
        self.slot: Any = None
        self._turn = asyncio.Lock()
        self._answered_at = float("-inf")

    async def __call__(self, question: str) -> bool:
        loop = asyncio.get_running_loop()
        async with self._turn:
            await asyncio.sleep(max(0, self._answered_at + BETWEEN_QUESTIONS_SECONDS - loop.time()))
            answer: asyncio.Future[bool] = loop.create_future()
            with self._showing(question, answer):
                while not answer.done():  # ipykernel notices an interrupt only when the loop wakes
                    await asyncio.wait([answer], timeout=_WAKE_SECONDS)
            self._answered_at = loop.time()
            return answer.result()

    @contextlib.contextmanager
    def _showing(self, question: str, answer: asyncio.Future[bool]) -> Iterator[None]:
        panel = _panel(question, answer)
        if self.slot:
            self.slot.children = [panel]
        handle = None if self.slot else display(bundle(panel), raw=True, display_id=True)
        try:
            yield
        finally:
            if handle:
                verdict = "Not answered" if not answer.done() else "Approved" if answer.result() else "Rejected"
                handle.update({"text/plain": f"{verdict}: {text.line(question.partition(chr(10))[0], 200)}"}, raw=True)
            else:
                self.slot.children = []
            close(panel)


def _panel(question: str, answer: asyncio.Future[bool]) -> Any:
    import ipywidgets

    def settle(approved: bool) -> None:
        if not answer.done():
            answer.set_result(approved)

    def button(description: str, approved: bool, **look: str) -> Any:
        made = ipywidgets.Button(description=description, layout={"width": "104px", "margin": "0 8px 0 0"}, **look)
        made.on_click(lambda _: answer.get_loop().call_soon_threadsafe(settle, approved))
        return made

    style = ";font-family:monospace;font-size:12px" if "\n" in question.strip() else ""  # a diff or a table, perhaps
    asked = _PANEL.format(style=style, question=html.escape(text.block(question, QUESTION_LENGTH)))
    buttons = [button("Approve", True, icon="check", button_style="primary"), button("Reject", False, icon="times")]
    return ipywidgets.VBox(
        [ipywidgets.HTML(asked, layout={"margin": "0 0 8px"}), ipywidgets.HBox(buttons)],
        layout={"border": "1px solid #d1830f", "padding": "10px 14px", "margin": "0 0 6px", "max_width": "940px"},
    )


def bundle(widget: Any) -> dict[str, Any]:
    """Gives a widget's MIME bundle. ipywidgets 7 has none, and displays a widget without the id that replaces it."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}


def close(widget: Any) -> None:
    """Closes a widget with all its parts, or their state would be saved into the notebook."""
    for child in getattr(widget, "children", ()):
        close(child)
    for part in (widget, widget.layout, getattr(widget, "style", None)):
        if part:
            part.close()


class TerminalPrompt:
    """Asks at a terminal's prompt. Unlike `input()` it leaves the loop running, so that other branches go on."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    def is_asking(self) -> bool:
        return self._turn.locked()

    async def __call__(self, question: str) -> bool:
        from prompt_toolkit import PromptSession

        async with self._turn:
            print(f"\r\x1b[K{text.block(question, QUESTION_LENGTH)}", flush=True)
            reply = None
            while reply not in ("y", "yes", "n", "no", ""):
                try:
                    reply = (
                        (await PromptSession[str]().prompt_async("Approve? [y/N] ", handle_sigint=False))
                        .strip()
                        .lower()
                    )
                except EOFError:
                    return False
                except KeyboardInterrupt:  # it arrived as a key, and must mean what it means elsewhere
                    signal.raise_signal(signal.SIGINT)
                    await asyncio.Future()
            return reply in ("y", "yes")
