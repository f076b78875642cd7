"""The person at the notebook or the terminal, as a run's operator. Questions come one at a time."""

import asyncio
import contextlib
import html
import signal
from collections.abc import Iterator
from typing import Any

from workflow_magics.notebook.reloads import Output
from workflow_magics.views.run import questions

# So that the second half of a double click cannot answer a question that nobody has read.
BETWEEN_QUESTIONS_SECONDS = 0.5
_WAKE_SECONDS = 0.1

_PANEL = """<div class="tex2jax_ignore mathjax_ignore" role="alert" style="font-size:13px;line-height:20px">
<b>Waiting for your approval</b>
<div style="max-height:320px;overflow:auto;white-space:pre-wrap;overflow-wrap:break-word{style}"
>{question}</div><div style="white-space:pre-wrap;overflow-wrap:break-word">{ending}</div></div>"""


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
        gist = questions.gist(question)
        output = None if self.slot else Output(bundle(panel, f"Not answered when this notebook was saved: {gist}"))
        try:
            yield
        finally:
            if output:
                verdict = "Not answered here" if not answer.done() else "Approved" if answer.result() else "Rejected"
                output.replace({"text/plain": f"{verdict}: {gist}"})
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
    body, ending = map(html.escape, questions.split(question))
    asked = _PANEL.format(style=style, question=body, ending=ending)
    buttons = [button("Approve", True, icon="check", button_style="primary"), button("Reject", False, icon="times")]
    return ipywidgets.VBox(
        [ipywidgets.HTML(asked, layout={"margin": "0 0 8px"}), ipywidgets.HBox(buttons)],
        layout={"border": "1px solid #d1830f", "padding": "10px 14px", "margin": "0 0 6px", "max_width": "940px"},
    )


def bundle(widget: Any, text: str = "") -> dict[str, Any]:
    """Gives a widget's MIME bundle. ipywidgets 7 has none, and displays a widget without the id that replaces it."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/plain": text}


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
            print(f"\r\x1b[K{''.join(questions.split(question))}", flush=True)
            reply = None
            while reply not in ("y", "yes", "n", "no", ""):
                try:
                    typed = await PromptSession[str]().prompt_async("Approve? [y/N] ", handle_sigint=False)
                    reply = typed.strip().lower()
                except EOFError:
                    return False
                except KeyboardInterrupt:  # it arrived as a key, and must mean what it means elsewhere
                    signal.raise_signal(signal.SIGINT)
                    await asyncio.Future()
            return reply in ("y", "yes")
