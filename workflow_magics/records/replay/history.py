"""What earlier calls used, as a guide to what a dry run's calls would."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.records import listing
from workflow_magics.records.call import Call
from workflow_magics.records.events import Basis, Original
from workflow_magics.records.index import salvaged
from workflow_magics.records.store import Store

ASSUMED_OUTPUT_TOKENS = 500  # where no earlier call is a guide
# So that a large store does not make a dry run slow.
MOST_RUNS = 50
MOST_CALLS = 5000
_EVENTS_A_RUN = 6 * MOST_CALLS
_OPENING_WORDS = 3

_Key = tuple[str | None, str | None]


@dataclass(slots=True)
class PastUsage:
    """The sizes, tokens and cost of some answered calls, summed."""

    calls: int = 0
    requests: int = 0
    prompt_characters: int = 0
    answer_characters: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    priced_calls: int = 0
    cost: Decimal = Decimal(0)

    def add(self, call: Call, original: Original) -> None:
        usage = [each for each in original.usage if each]
        self.calls += 1
        self.requests += len(usage)
        self.prompt_characters += len(call.prompt)
        self.answer_characters += len(str(call.answer))
        self.input_tokens += sum(each.input_tokens or 0 for each in usage)
        self.output_tokens += sum(each.output_tokens or 0 for each in usage)
        if costs := [each.cost for each in usage if each.cost is not None]:
            self.priced_calls += 1
            self.cost += sum(costs)


class UsageHistory:
    """What the latest runs' calls used, by model and kind of prompt. Simulated calls are no guide, and left out."""

    def __init__(self, store: Store) -> None:
        self._sums: dict[_Key, PastUsage] = defaultdict(PastUsage)
        self._seen: set[tuple[str, int]] = set()
        entries = (listing.entry(store.folder(run_id)) for run_id in reversed(store.run_ids()))
        with_calls = (entry for entry in entries if not entry.dry_run and (entry.fresh or entry.replayed))
        for entry in itertools.islice(with_calls, MOST_RUNS):
            if len(self._seen) < MOST_CALLS and (state := salvaged(store.folder(entry.id), _EVENTS_A_RUN)):
                for call in state.calls:
                    self._learn(call, state.setups[call.queued.setup].model_digest)

    def nearest(self, model: str, prompt: str) -> tuple[PastUsage, Basis] | None:
        found = ((self._sums[key], basis) for basis, key in _keys(model, prompt).items() if key in self._sums)
        return next(found, None)

    def _learn(self, call: Call, model: str) -> None:
        sample = (call.queued.request, call.queued.sample)
        if call.status != "completed" or call.simulated or sample in self._seen:
            return
        original = call.as_original("")
        spend = original.spend
        if spend.counted and spend.tokens_complete:
            self._seen.add(sample)
            for key in _keys(model, call.prompt).values():
                self._sums[key].add(call, original)


def _keys(model: str, prompt: str) -> dict[Basis, _Key]:
    """Gives a call's lookup keys, nearest first. A template shows in the first words, up to a digit or line break."""
    opening = " ".join(re.split(r"[\d\n]", prompt.lstrip()[:200])[0].split()[:_OPENING_WORDS])
    return {"similar": (model, opening), "other-model": (None, opening), "other-prompts": (model, None)}
