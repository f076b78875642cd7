"""A seeded, simulated model: no key, no network and no bill."""

import asyncio
import inspect
import json
import math
import random
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workflow_magics.budget.quantities import CountOrZero
from workflow_magics.budget.usage import Usage
from workflow_magics.errors import refuse_all, validation_problems
from workflow_magics.fingerprint import digest, function_digest
from workflow_magics.providers.base import Brief, ChildFailed, Conversation, Feedback, Turn, failure_of
from workflow_magics.providers.sim_data import example
from workflow_magics.providers.tools import ToolCall

CHARACTERS_PER_TOKEN = 4
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Price = Annotated[Decimal, Field(ge=0)]


class Sim(BaseModel):
    """A simulated model. The same settings and request always give the same answer.

    latency: seconds a request, or a `(shortest, longest)` range.
    input_tokens, output_tokens: a request's usage. By default, one token for four characters.
    price: `(in, out)`, in USD per million tokens.
    failure_rate: the chance that a child fails, with the cause `transport`.
    reply: a function from the prompt to the answer. By default, a placeholder that fits the contract.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    latency: Seconds | tuple[Seconds, Seconds] = (0.2, 0.6)
    input_tokens: CountOrZero | None = None
    output_tokens: CountOrZero | None = None
    price: tuple[Price, Price] | None = (Decimal(1), Decimal(5))
    failure_rate: Annotated[float, Field(ge=0, le=1)] = 0.0
    reply: Callable[[str], Any] | None = None
    seed: int = 0

    def __init__(self, **settings: Any) -> None:
        problems = []
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problems = validation_problems(error, lambda name: f"Sim: {name}")[:1]
        refuse_all(problems)


class SimProvider:
    name = "sim"
    simulated = True
    lacks: frozenset[str] = frozenset()

    def __init__(self, sim: Sim) -> None:
        self._sim = sim
        self.identity = digest(sim.model_dump(mode="json", exclude={"reply"}), sim.reply and function_digest(sim.reply))

    def open(self, brief: Brief, sample: int, failures: int) -> Conversation:
        return _Simulation(self._sim, brief, sample, failures)

    async def close(self) -> None:
        """A simulation holds nothing."""


class _Simulation:
    """Asks for each of its tools once, one a turn, and then answers."""

    def __init__(self, sim: Sim, brief: Brief, sample: int, failures: int) -> None:
        self._sim, self._brief, self._failures = sim, brief, failures
        self._seed = digest(sim.seed, brief.system, brief.prompt, sample)
        self._turns = 0

    async def send(self, feedback: Feedback) -> Turn:
        sim, brief, turn = self._sim, self._brief, self._turns
        self._turns += 1
        # Earlier failures change the luck, or a call that failed once would fail on every retry and rerun.
        luck = random.Random(f"{self._seed}/{self._failures}/{turn}")
        await asyncio.sleep(luck.uniform(*sim.latency) if isinstance(sim.latency, tuple) else sim.latency)
        if turn == 0 and luck.random() < sim.failure_rate:
            raise ChildFailed("transport", "simulated failure", self._usage(""))
        if turn < len(brief.tools):
            call = ToolCall(str(turn), brief.tools[turn].name, simulated=True)
            return Turn(None, self._usage(call.name), [call])
        answer = await self._answer()
        text = answer if isinstance(answer, str) else json.dumps(answer, default=str)
        limit = brief.max_output_tokens
        if limit and _tokens(sim.output_tokens, text) > limit:
            return Turn(text[: limit * CHARACTERS_PER_TOKEN], self._usage(text), truncated=True)
        return Turn(answer, self._usage(text))

    async def _answer(self) -> Any:
        brief = self._brief
        if self._sim.reply:
            try:
                answer = self._sim.reply(brief.prompt)
                return await answer if inspect.isawaitable(answer) else answer
            except Exception as error:
                raise failure_of(error) from error
        if brief.contract.schema:
            return example(brief.contract.schema, random.Random(self._seed))
        return f"Simulated answer {self._seed[:6]} to: {' '.join(brief.prompt[:400].split()[:10]):.80}"

    def _usage(self, output: str) -> Usage:
        sim, brief = self._sim, self._brief
        sent = _tokens(sim.input_tokens, (brief.system or "") + brief.prompt)
        received = _tokens(sim.output_tokens, output)
        received = min(received, brief.max_output_tokens or received)
        cost = (sent * sim.price[0] + received * sim.price[1]) / 10**6 if sim.price else None
        return Usage(sent, received, cost=cost)


def _tokens(fixed: int | None, text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN) if fixed is None else fixed
