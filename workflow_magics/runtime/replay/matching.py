"""Finds the record of a call or a step, under its digest or under one that it had before."""

from dataclasses import dataclass

from workflow_magics.identity import Digests
from workflow_magics.records.index.rows import Recorded
from workflow_magics.runtime.branches.branch import Branch


@dataclass(slots=True)
class Match:
    """The sample that a call or a step is given, and the `request` under which that is filed."""

    request: str
    position: str
    sample: int
    recorded: Recorded | None
    edited: bool = False  # whether the record is from before an edit in place
    inherited: str | None = None  # the first release's digest, if the record is still filed under that


def find(branch: Branch, digests: Digests, released: str | None) -> Match:
    """Takes a sample for one more such request in this branch.

    An answer from before an edit in place will do, as will one under the digest that an earlier release gave it.
    """
    samples = branch.shared.samples
    # Branches are named by their first request, so they keep the names that the older records have for them.
    position = branch.position_of(released if released and samples.inherit(digests.first, released) else digests.first)
    if digests.now == digests.first:
        return _take(branch, digests.now, position)
    request = samples.with_an_answer([digests.now, *_earlier(digests)], branch.path, position) or digests.now
    match = _take(branch, request, position)
    match.edited = request != digests.now
    return match


def pass_over(branch: Branch, digests: Digests, match: Match) -> Match:
    """Gives the sample to buy when a match is not replayed, which is one under the data as it is now."""
    if match.edited:
        match = _take(branch, digests.now, match.position)
    match.inherited = None
    return match


def _take(branch: Branch, request: str, position: str) -> Match:
    sample, recorded = branch.shared.samples.take(request, branch.path, position)
    inherited = branch.shared.samples.adopt(request, sample) if recorded else None
    return Match(request, position, sample, recorded, inherited=inherited)


def _earlier(digests: Digests) -> list[str]:
    """Gives the digests that this kernel has had for the request, latest first, and notes its present one."""
    earlier: list[str] = []
    for edited in (each for each in digests.data if each.edited):
        asked = edited.asked.setdefault(digests.first, [])
        earlier += reversed(asked)
        if digests.now not in asked:
            asked.append(digests.now)
    return [*earlier, digests.first]
