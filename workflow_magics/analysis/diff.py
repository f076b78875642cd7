"""Which calls of two runs correspond, and what changed between them."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from workflow_magics.records.call import Call
from workflow_magics.records.index_rows import parts
from workflow_magics.records.state import RunState

# From the surest sign that two calls correspond, to the weakest. `None` is no sign.
_SIGNS: tuple[Callable[[Call], Hashable], ...] = (
    lambda call: (call.queued.request, call.queued.sample),
    lambda call: (call.prompt, call.queued.position, repr(call.queued.key)),
    lambda call: call.prompt,
    lambda call: call.label and (call.phase, call.label),
    lambda call: (call.phase, call.queued.position),
)


@dataclass(frozen=True)
class Change:
    """A call that ended differently, or that only one run made. `asked` names the parts of its request that differ."""

    a: Call | None
    b: Call | None
    asked: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diff:
    a: RunState
    b: RunState
    same: int
    changes: list[Change]


def diff(a: RunState, b: RunState) -> Diff:
    partners = _partners(a.calls, b.calls)
    setups = {setup.id: parts(setup) for state in (a, b) for setup in state.setups.values()}
    changed = [
        Change(old, new, _asked(old, new, setups))
        for new in b.calls
        if (old := partners.get(new)) and _outcome(old) != _outcome(new)
    ]
    paired = set(partners.values())
    only_a = [Change(call, None) for call in a.calls if call not in paired]
    only_b = [Change(None, call) for call in b.calls if call not in partners]
    return Diff(a, b, len(partners) - len(changed), changed + only_a + only_b)


def _partners(old: list[Call], new: list[Call]) -> dict[Call, Call]:
    """Maps each call of the new run to the call of the old that corresponds to it, where there is one."""
    partners: dict[Call, Call] = {}
    for sign in _SIGNS:
        paired = set(partners.values())
        free: dict[Hashable, deque[Call]] = defaultdict(deque)
        for call in old:
            if call not in paired and (shown := sign(call)):
                free[shown].append(call)
        for call in new:
            if call not in partners and (alike := free.get(sign(call))):
                partners[call] = alike.popleft()
    return partners


def _outcome(call: Call) -> tuple[str, str | None, str]:
    return call.status, call.cause, json.dumps(call.answer, sort_keys=True)  # as JSON, where true is not 1


def _asked(old: Call, new: Call, setups: dict[str, dict[str, str]]) -> tuple[str, ...]:
    before, after = ({"prompt": q.prompt, **setups[q.setup], "key": q.key} for q in (old.queued, new.queued))
    return tuple(word for word in before if before[word] != after[word])
