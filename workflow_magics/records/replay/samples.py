"""Which recorded sample a call gets, when several calls make the same request.

Arrival order changes with timing, so it decides nothing: a sample stays with its branch. A branch has a
path of names, such as `/3fa1/09c2`, and a position of the same depth, such as `/0.4/0.1`, that only tells
equal names apart. A call adds `#n` to the position when it is the branch's n-th equal request.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from workflow_magics.budget.kinds import KindUsage
from workflow_magics.records import events
from workflow_magics.records.index import Claim, Index
from workflow_magics.records.index_rows import Recorded, parts, prompt_and_key

_LATEST_SETUPS = 32
_LATEST_RUNS_OF_A_KIND = 20  # so that one long reply does not set its kind's limit for ever


@dataclass(slots=True)
class _Request:
    by_position: dict[tuple[str, str], int] = field(default_factory=dict)
    owners: dict[int, Claim] = field(default_factory=dict)
    unused: dict[int, Recorded] = field(default_factory=dict)
    unused_by_branch: dict[str, dict[int, Recorded]] = field(default_factory=lambda: defaultdict(dict))
    unfinished: dict[int, None] = field(default_factory=dict)  # asked for, but neither answered nor failed
    taken: set[int] = field(default_factory=set)
    next_new: int = 0
    first_new: int = 0


class Samples:
    """Hands the index's recorded samples to one run's calls, each sample once."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._nearest = _Nearest(index)
        self._requests: dict[str, _Request] = {}
        self._unrecorded: dict[str, int] = {}  # samples handed out. Most of a large run is here, so it is kept small
        self.unchanged: dict[str, int] = {}  # asked once, at the one place where it was before. So is most of a rerun
        self._live_names: dict[str, int] = {}
        self._live_branches: set[tuple[str, str]] = set()

    def branch_opened(self, branch: str, position: str) -> None:
        """Notes that a branch is under way, which keeps its samples for it however late it asks."""
        self._live_names[branch] = self._live_names.get(branch, 0) + 1
        self._live_branches.add((branch, position))

    def branch_closed(self, branch: str, position: str) -> None:
        if (live := self._live_names.pop(branch, 0)) > 1:
            self._live_names[branch] = live - 1
        self._live_branches.discard((branch, position))

    def take(self, request: str, branch: str, position: str) -> tuple[int, Recorded | None]:
        if (known := self._requests.get(request)) is None:
            sample = self._unrecorded.get(request, 0)
            if sample or not (claims := self._index.claims(request, branch, position)):
                self._unrecorded[request] = sample + 1
                return sample, None
            taken, own = self.unchanged.pop(request, None), claims[0]
            if taken is None and len(claims) == 1 and own.recorded:
                self.unchanged[request] = own.sample
                return own.sample, own.recorded
            known = self._requests[request] = _arranged(self._index.samples(request), claims)
            if taken is not None:
                _mark_taken(known, taken)
        sample = self._choose(known, branch, position)
        return sample, _mark_taken(known, sample)

    def kept(self, request: str, sample: int, recorded: Recorded | None) -> tuple[events.KeptTurn, ...]:
        """Gives the turns that were paid for on the way to a sample that `take` gave, since its last answer."""
        if request in self._unrecorded:
            return ()
        return self._index.kept(request, sample, recorded.original.run if recorded and not recorded.cause else "")

    def kind_usage(self, kind: str) -> KindUsage | None:
        """Gives what the latest runs measured of a kind of call, if any made one."""
        total = KindUsage()
        for usage in (found := self._index.kind_usage(kind, _LATEST_RUNS_OF_A_KIND)):
            total.add_all(usage)
        return total if found else None

    def why_fresh(self, queued: events.AgentQueued, setup: events.Setup, recorded: Recorded | None) -> str | None:
        """Says why a call does not replay, such as what differs from the nearest earlier call, if there is one."""
        if recorded:  # an answer is only passed over if it no longer fits
            return "earlier failure" if recorded.cause else "schema"
        if known := self._requests.get(queued.request):
            return "new sample" if queued.sample >= known.first_new else "unfinished before"
        return self._nearest.difference(queued, setup)

    def past_winners(self, request: str, position: str) -> list[int]:
        """Gives the branches that have won this race: those at this position first, and then the latest."""
        return self._index.winners(request, position)

    def _choose(self, known: _Request, branch: str, position: str) -> int:
        own = known.by_position.get((branch, position))
        if own is not None and own in known.unused:
            return own
        if known.unused and (spare := next(self._spares(known, branch, position), None)) is not None:
            return spare
        if own is not None and own not in known.taken:
            return own
        for sample in known.unfinished:  # it may have turns to go on from, or a live run may be buying it
            if not self._kept_for_another(known.owners[sample], branch, position):
                return sample
        known.next_new += 1
        return known.next_new - 1

    def _spares(self, known: _Request, branch: str, position: str) -> Iterator[int]:
        """Yields the unused samples that a branch may take, lowest first: those of same-named branches, then any."""
        for pool in (known.unused_by_branch.get(branch, {}), known.unused):
            for sample, recorded in pool.items():
                useful = recorded.cause is None or pool is not known.unused
                if useful and not self._kept_for_another(known.owners[sample], branch, position):
                    yield sample

    def _kept_for_another(self, owner: Claim, branch: str, position: str) -> bool:
        """Whether the owner, or a branch around it, is under way and is not the asker or around the asker."""
        names, places = owner.branch, owner.position.partition("#")[0]
        while names:
            if not f"{branch}/".startswith(f"{names}/"):
                if names in self._live_names:
                    return True
            elif (names, places) in self._live_branches and not position.startswith((f"{places}/", f"{places}#")):
                return True
            names, places = names.rpartition("/")[0], places.rpartition("/")[0]
        return False


def _mark_taken(known: _Request, sample: int) -> Recorded | None:
    known.taken.add(sample)
    known.unfinished.pop(sample, None)
    if recorded := known.unused.pop(sample, None):
        del known.unused_by_branch[known.owners[sample].branch][sample]
    return recorded


def _arranged(recorded: dict[int, Recorded], claims: list[Claim]) -> _Request:
    known = _Request(unused=recorded)
    for claim in sorted(claims, key=lambda claim: claim.run):
        known.by_position[claim.branch, claim.position] = claim.sample
        known.owners[claim.sample] = claim
    known.unfinished = dict.fromkeys(sorted(known.owners.keys() - recorded.keys()))
    for sample, record in recorded.items():
        owner = known.owners.setdefault(sample, Claim("", "", sample))
        known.unused_by_branch[owner.branch][sample] = record
    known.next_new = known.first_new = max(known.owners, default=-1) + 1
    return known


class _Nearest:
    """Says what a new call has that the nearest earlier one had not.

    The nearest call has the same prompt, if any has. Then it differs least, and then it is the latest.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self._differences: dict[tuple[str, str], tuple[list[str], str]] = {}
        self._new_prompt: dict[str, str] = {}

    def difference(self, queued: events.AgentQueued, setup: events.Setup) -> str | None:
        """Names what differs, such as "prompt" or "model, system". `None` if no earlier run made a call."""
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
        """Gives the parts in which two setups differ, and the latest run that used the other one."""
        if (setup.id, other) not in self._differences:
            theirs, run = self._index.setup(other) or ({}, "")
            words = [word for word, part in parts(setup).items() if theirs.get(word) != part]
            self._differences[setup.id, other] = words, run
        return self._differences[setup.id, other]
