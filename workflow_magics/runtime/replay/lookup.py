"""What the store has for a call: a record to replay, or else the sample to buy and the turns to go on from."""

from typing import NamedTuple

from workflow_magics.answers.contracts import Answer
from workflow_magics.identity import Digests, Fingerprint
from workflow_magics.records.index.rows import Recorded
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.replay import checks, matching, released
from workflow_magics.runtime.specs import fallbacks
from workflow_magics.runtime.specs.spec import CallSpec
from workflow_magics.runtime.specs.workspace import with_content


class Found(NamedTuple):
    spec: CallSpec
    match: matching.Match
    checked: Answer | str | None  # the answer to replay, or why the record was passed over
    replayed: Recorded | None
    kept: checks.Turns
    following: "Found | None"  # what its fallback has, if this model failed before


async def look_up(branch: Branch, spec: CallSpec) -> Found:
    """Takes a sample for the call. A failure replays if a fallback answered in its place. Raises `CannotStart`."""
    if spec.prompt.workspace:
        spec.digests = await with_content(spec.digests, spec.prompt.workspace)
    match = matching.find(branch, spec.digests, released.of_call(spec) if branch.shared.samples.has_released else None)
    checked, following = await checks.check(branch, spec, match.recorded), None
    if isinstance(checked, Answer):
        return Found(spec, match, checked, match.recorded, (), None)
    if checked is None and (failure := match.recorded):
        if fallbacks.applies(spec, failure.cause):
            following = await look_up(branch, fallbacks.next_spec(branch, spec))
        if (following and following.replayed) or branch.run.state.start.replay == "replay-only":
            return Found(spec, match, None, failure, (), following)
    if spec.has_fallback:
        await fallbacks.check(branch, spec)
    match = matching.pass_over(branch, spec.digests, match)
    if kept := branch.shared.samples.kept(match.request, match.sample, match.recorded):
        kept = () if checks.forbidden(branch, spec) else await checks.still_good(branch, spec, kept)
    return Found(spec, match, checked, None, kept, following)


def look_up_step(branch: Branch, digests: Digests, fingerprint: Fingerprint) -> matching.Match:
    return matching.find(branch, digests, released.of_code(fingerprint) if branch.shared.samples.has_released else None)


def past_winners(parent: Branch, request: str, position: str, fingerprint: Fingerprint) -> list[int]:
    """Gives the branches that have won a race, best first."""
    samples = parent.shared.samples
    winners = samples.past_winners(request, position)
    if samples.has_released and (old := released.of_code(fingerprint)) != request:
        position = f"{parent.position}#{parent.ordinal(old)}"
        return winners or samples.past_winners(old, position)
    return winners
