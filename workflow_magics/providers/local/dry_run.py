"""Stands in for a real model during a dry run. It sends nothing, and gives a placeholder with estimated usage."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar

from workflow_magics.budget.usage import Bound, Usage
from workflow_magics.estimates.forecast import Forecast
from workflow_magics.estimates.history import ASSUMED_OUTPUT_TOKENS, Guide, Origin, PastCall, UsageHistory, characters
from workflow_magics.estimates.tasks import Tasks
from workflow_magics.failures import ChildFailed
from workflow_magics.once import Once
from workflow_magics.providers.base import Conversation, Feedback, Priced, Pricing, Prompt, Provider, Turn
from workflow_magics.providers.local.sim import CHARACTERS_PER_TOKEN, Sim, SimProvider
from workflow_magics.records.events import Margin
from workflow_magics.records.files import File

N = TypeVar("N", int, Decimal)

# How many times shorter or longer than the guide's an answer may be, by what the estimate rests on.
_DOUBTS = {"similar": 2, "other-model": 2, "other-prompts": 8, "assumed": 8}
_MOST_UNKNOWN_TURNS = 5  # for the range of a child with tools, when no child like it is on record
_DEAREST_CACHE = 2  # times the plain price of input


class DryRunProvider(Provider):
    """Answers in place of a real model. It has that model's name and identity, so that its answers replay."""

    def __init__(self, real: Priced, history: Once[UsageHistory]) -> None:
        self._real, self._loading = real, history
        self.name, self.identity, self.pool = real.name, real.identity, real.pool
        self.lacks, self.fingerprint = real.lacks, real.fingerprint
        self.holds_loop, self.contract = real.holds_loop, real.contract
        self.is_coding_agent = real.is_coding_agent
        self._placeholders = SimProvider(Sim(latency=0), Pricing())
        self._guides: dict[Hashable, tuple[Guide, Tasks]] = {}
        self._estimators: dict[Tasks, _Estimator] = {}
        self._opened: Counter[tuple[str, ...]] = Counter()  # by site

    def unmeasured(self, axis: str) -> str | None:
        return self._real.unmeasured(axis)

    async def check_files(self, files: Sequence[File]) -> None:
        await self._real.check_files(files)

    async def prepare(self) -> None:
        self._history = await self._loading()

    def open(self, prompt: Prompt, sample: int, failures: int) -> Conversation:
        placeholder = self._placeholders.open(replace(prompt, tools=(), max_output_tokens=None), sample, failures)
        return _Estimate(placeholder, prompt, self._estimator(prompt), falls_back=self._falls_back(prompt))

    async def close(self) -> None:
        await self._real.close()

    def _falls_back(self, prompt: Prompt) -> bool:
        """Passes on the same share of a site's calls as the real model last did, since a fallback may be dearer."""
        assert prompt.kind
        share = self._history.fell_back.get((self.name, site := prompt.kind.site), 0)
        self._opened[site] += 1
        return round(self._opened[site] * share) > round((self._opened[site] - 1) * share)

    def _estimator(self, prompt: Prompt) -> "_Estimator":
        """Gives a call's estimator. The first call of a kind chooses the guide, and each takes the part like it."""
        assert prompt.kind
        history, setup = self._history, prompt.kind.setup
        origin = Origin(self.name, prompt.kind.site, bool(prompt.tools), bool(prompt.contract.record))
        if (key := (origin, setup in history.setups and setup)) not in self._guides:
            guide = history.guide(origin, setup, prompt.text) or _assumed(prompt)
            self._guides[key] = guide, Tasks(guide.calls)
        guide, tasks = self._guides[key]
        if (task := tasks.like(prompt.text)) not in self._estimators:
            guide = replace(guide, calls=list(task.calls))
            self._estimators[task] = _Estimator(self._real, guide, history.calls_to(self.name), prompt)
        return self._estimators[task]


class _Estimator:
    """Estimates whole children of one kind, at the real model's prices."""

    def __init__(self, real: Priced, guide: Guide, others: list[PastCall], first: Prompt) -> None:
        self._real, self.guide = real, guide
        self._forecast = Forecast(guide.calls, others, has_tools=bool(first.tools) or real.holds_loop)
        recorded = [usage for call in guide.calls for usage in call.usage if guide.basis != "other-model"]
        self._priced = [usage for usage in recorded if usage.cost is not None]
        self._cached_share = self._forecast.cached_share * (guide.basis == "similar")
        self._input_share = self._share_of_input_billed() if self._cached_share else 1.0
        contract = first.contract.record if guide.basis != "other-prompts" else None
        # Recorded choices and values stand in for new ones, so that the script branches as often as it really would.
        self.answers = itertools.cycle([call.answer for call in guide.calls if contract and call.contract == contract])

    def estimate(self, prompt: Prompt, output_limit: int | None) -> tuple[Usage, Margin]:
        forecast, guide = self._forecast, self.guide
        most_written = (output_limit or float("inf")) * forecast.requests
        sent = max(1, round(forecast.input.at(_told(prompt))))
        written = round(min(forecast.output.at(len(prompt.text)), most_written))
        cost = self._cost(sent, written)

        def times(input_tokens: float, output_tokens: float) -> float:
            other = self._cost(input_tokens, min(output_tokens, most_written))
            return round(
                float(other / cost) if cost and other else (input_tokens + output_tokens) / (sent + written), 4
            )

        is_sure = guide.exact and len(guide.calls) > 1 and forecast.covers(len(prompt.text))
        doubt = 1 if is_sure else _DOUBTS[guide.basis]
        turns = _MOST_UNKNOWN_TURNS if (prompt.tools or self._real.holds_loop) and doubt > _DOUBTS["similar"] else 1
        margin = Margin(
            calls=len(guide.calls) * (guide.basis != "assumed"),
            spread=round(times(sent + forecast.input.spread, written + forecast.output.spread) - 1, 4),
            least=times(sent, written / doubt if doubt == _DOUBTS["similar"] or is_sure else 0),
            most=times(sent, written * doubt) * turns,
        )
        return Usage(sent, written, round(sent * self._cached_share), cost=cost), margin

    def answer_characters(self, usage: Usage) -> int:
        return round(self._forecast.answer_characters * (usage.output_tokens or 0) / (self._forecast.output.y or 1))

    def _cost(self, sent: float, written: float) -> Decimal | None:
        """Prices a child request by request, since a long one may have a dearer rate."""
        requests = max(1, round(self._forecast.requests))
        each = self._real.cost(round(sent * self._input_share / requests), round(written / requests))
        if each is not None:
            return each * requests
        # A function or a command may report a cost of its own.
        tokens = sum(usage.tokens or 0 for usage in self._priced)
        return _billed(self._priced) * round(sent + written) / tokens if tokens else None

    def _share_of_input_billed(self) -> float:
        """Gives how much of the plain price of their input the guide's calls paid, with some of it cached."""
        plain, output = (
            sum(self._real.cost((each.input_tokens or 0) * n, each.output_tokens or 0) or 0 for each in self._priced)
            for n in (1, 0)
        )
        share = float((_billed(self._priced) - output) / (plain - output)) if plain > output else 1.0
        return share if 1 - self._cached_share <= share <= _DEAREST_CACHE else 1.0  # or else the price has changed


class _Estimate(Conversation):
    def __init__(self, placeholder: Conversation, prompt: Prompt, estimator: _Estimator, *, falls_back: bool) -> None:
        self._placeholder, self._prompt, self._estimator = placeholder, prompt, estimator
        self._falls_back = falls_back
        self._kept: list[Usage] = []
        self._answered = False

    def bound(self, feedback: Feedback) -> Bound:
        return Bound(None, None)

    async def send(self, feedback: Feedback, output_limit: int | None) -> Turn:
        """Gives a placeholder answer. Text is padded to the expected length, since a later prompt may quote it."""
        if self._falls_back:
            raise ChildFailed("provider-error", "assumed to fail as often as it did in its last run", billed=False)
        answer = (await self._placeholder.send(feedback, None)).answer
        if self._answered:  # a validator turned the first down, and the estimate was of the whole child
            return Turn(answer, Usage(0, 0, cost=Decimal(0)))
        self._answered, estimator, contract = True, self._estimator, self._prompt.contract
        whole, margin = estimator.estimate(self._prompt, output_limit)
        if not (contract.schema or contract.sample):
            answer = answer.ljust(estimator.answer_characters(whole), ".")
        usage = replace(
            whole,
            input_tokens=_less(whole.input_tokens, [each.input_tokens for each in self._kept]),
            output_tokens=_less(whole.output_tokens, [each.output_tokens for each in self._kept]),
            cost=_less(whole.cost, [each.cost for each in self._kept]),
        )
        return Turn(next(estimator.answers, answer), usage, basis=estimator.guide.basis, margin=margin)

    def restore(self, feedback: Feedback, turn: Turn, message: Any) -> None:
        self._kept += [turn.usage] if turn.usage else []


def _less(whole: N | None, paid: list[N | None]) -> N | None:
    """Takes what kept turns used off the estimate of a whole child, down to a quarter of it."""
    return whole and max(whole - sum(filter(None, paid)), type(whole)(whole / 4))


def _billed(usages: list[Usage]) -> Decimal:
    return sum((usage.cost or Decimal(0) for usage in usages), Decimal(0))


def _told(prompt: Prompt) -> int:
    text = "".join([*(message.content for message in prompt.history), prompt.text])
    return characters(text, prompt.system, prompt.contract.record, prompt.all_files)


def _assumed(prompt: Prompt) -> Guide:
    told = _told(prompt)
    usage = Usage(told // CHARACTERS_PER_TOKEN, ASSUMED_OUTPUT_TOKENS)
    answer = "." * ASSUMED_OUTPUT_TOKENS * CHARACTERS_PER_TOKEN
    return Guide([PastCall("", None, len(prompt.text), told, answer, [usage])], "assumed", exact=False)
