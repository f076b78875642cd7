"""What a new request has that the nearest earlier one had not."""

import functools

from workflow_magics.records import events
from workflow_magics.records.index import Index
from workflow_magics.records.index_rows import parts, prompt_and_key

_LATEST_SETUPS = 32


class Nearest:
    """The nearest call has the same prompt, if any has. Then it differs least, and then it is the latest."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._differences: dict[tuple[str, str], tuple[list[str], str]] = {}
        self._new_prompt: dict[str, str] = {}

    def difference(self, queued: events.AgentQueued, setup: events.Setup) -> str | None:
        """Such as "prompt" or "model, system". `None` if no earlier run made a call."""
        if not self._latest_setups:
            return None
        prompt, key = prompt_and_key(queued)
        if asked := self._index.asked(prompt, key):
            return self._least(setup, [(other, ["key"] * (other_key != key)) for other_key, other in asked])
        if setup.id not in self._new_prompt:
            others = [setup.id] if self._index.setup(setup.id) else self._latest_setups
            rest = self._least(setup, [(other, []) for other in others])
            self._new_prompt[setup.id] = f"prompt, {rest}" if rest else "prompt"
        return self._new_prompt[setup.id]

    @functools.cached_property
    def _latest_setups(self) -> list[str]:
        return self._index.latest_setups(_LATEST_SETUPS)

    def _least(self, setup: events.Setup, others: list[tuple[str, list[str]]]) -> str | None:
        compared = [(self._compared(setup, other), more) for other, more in others]
        _, _, words = max((-len(words + more), run, words + more) for (words, run), more in compared)
        return ", ".join(words) or None

    def _compared(self, setup: events.Setup, other: str) -> tuple[list[str], str]:
        """The parts that differ, and the latest run that used the other setup."""
        if (setup.id, other) not in self._differences:
            theirs, run = self._index.setup(other) or ({}, "")
            words = [word for word, part in parts(setup).items() if theirs.get(word) != part]
            self._differences[setup.id, other] = words, run
        return self._differences[setup.id, other]
