"""Stands in for a real model during a dry run. It sends nothing, and gives a placeholder with estimated usage."""

from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar

from workflow_magics.budget.usage import Bound, Usage
from workflow_magics.providers.base import Conversation, Feedback, Once, Priced, Pricing, Prompt, Provider, Turn
from workflow_magics.providers.sim import CHARACTERS_PER_TOKEN, Sim, SimProvider
from workflow_magics.records.events import Basis
from workflow_magics.records.replay.history import ASSUMED_OUTPUT_TOKENS, PastUsage, UsageHistory

N = TypeVar("N", int, Decimal)


class DryRunProvider(Provider):
    """Answers in place of a real model. It has that model's name and identity, so that its answers replay."""

    def __init__(self, real: Priced, history: Once[UsageHistory]) -> None:
        self._real, self._loading = real, history
        self.name, self.identity, self.pool = real.name, real.identity, real.pool
        self.lacks, self.fingerprint = real.lacks, real.fingerprint
        self._placeholders = SimProvider(Sim(latency=0), Pricing())

    def unmeasured(self, axis: str) -> str | None:
        return self._real.unmeasured(axis)

    async def prepare(self) -> None:
        self._history = await self._loading()

    def open(self, prompt: Prompt, sample: int, failures: int) -> Conversation:
        placeholder = self._placeholders.open(replace(prompt, tools=(), max_output_tokens=None), sample, failures)
        return _Estimate(placeholder, prompt, *self._estimate(prompt))

    async def close(self) -> None:
        await self._real.close()

    def _estimate(self, prompt: Prompt) -> tuple[Usage, Basis, int]:
        """Estimates a whole child's usage. Also gives what the estimate rests on, and the length of the answer."""
        like, basis = self._history.nearest(self.identity, prompt.text) or _assumed(prompt)
        requests = like.requests / like.calls
        longer = (len(prompt.text) - like.prompt_characters / like.calls) / CHARACTERS_PER_TOKEN
        sent = max(1, round(like.input_tokens / like.calls + longer * requests))
        received = round(like.output_tokens / like.calls)
        received = min(received, round((prompt.max_output_tokens or received) * requests))
        cost = self._real.cost(sent, received)
        # A function or a command may report a cost of its own.
        if cost is None and basis != "other-model" and like.priced_calls:
            cost = like.cost / like.priced_calls
        return Usage(sent, received, cost=cost), basis, like.answer_characters // like.calls


class _Estimate(Conversation):
    def __init__(self, placeholder: Conversation, prompt: Prompt, usage: Usage, basis: Basis, length: int) -> None:
        self._placeholder, self._usage, self._basis = placeholder, usage, basis
        self._whole = usage
        self._length = 0 if prompt.contract.schema or prompt.contract.sample else length

    def bound(self, feedback: Feedback) -> Bound:
        return Bound(self._usage.input_tokens, self._usage.output_tokens)

    async def send(self, feedback: Feedback, output_limit: int | None) -> Turn:
        """Gives a placeholder answer. Text is padded to the expected length, since a later prompt may quote it."""
        answer = (await self._placeholder.send(feedback, None)).answer
        return Turn(answer.ljust(self._length, ".") if self._length else answer, self._usage, basis=self._basis)

    def restore(self, feedback: Feedback, turn: Turn, message: Any) -> None:
        """Takes a kept turn off the estimate of the whole child, down to a quarter of it."""
        if paid := turn.usage:
            whole, left = self._whole, self._usage
            self._usage = Usage(
                _less(left.input_tokens, paid.input_tokens, whole.input_tokens),
                _less(left.output_tokens, paid.output_tokens, whole.output_tokens),
                cost=_less(left.cost, paid.cost, whole.cost),
            )


def _less(left: N | None, paid: N | None, whole: N | None) -> N | None:
    if left is None or paid is None or whole is None:
        return left
    return max(left - paid, type(whole)(whole / 4))


def _assumed(prompt: Prompt) -> tuple[PastUsage, Basis]:
    told = len(prompt.system or "") + len(prompt.text) + len(prompt.contract.instruction)
    output = min(ASSUMED_OUTPUT_TOKENS, prompt.max_output_tokens or ASSUMED_OUTPUT_TOKENS)
    like = PastUsage(
        calls=1,
        requests=1,
        prompt_characters=len(prompt.text),
        answer_characters=output * CHARACTERS_PER_TOKEN,
        input_tokens=told // CHARACTERS_PER_TOKEN,
        output_tokens=output,
    )
    return like, "assumed"
