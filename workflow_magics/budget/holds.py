"""What counts against a cap where there is no bill: for a request that has no bound, and for one whose bill never came.

`dearest` is the dearest request of a kind. It is `NO_BOUND` on an axis where none is known yet.
"""

from collections.abc import Callable

from workflow_magics.budget.axes import CAPPED_OUTPUT_TOKENS
from workflow_magics.budget.ledger import Policy
from workflow_magics.budget.usage import NO_BOUND, NOTHING, Bill, Bound, Charge, Usage

_RESERVED_WITH_NO_BOUND = 10  # times the dearest
_HELD = 2  # times the dearest


def reservation(bound: Bound, limit: int | None, dearest: Charge, policy: Policy) -> Charge:
    """Gives what a request reserves while it is in flight. While that is `NO_BOUND`, no other can join it."""
    worst = bound.worst(limit)
    if policy == "hard":
        return worst
    likely = dearest.times(_RESERVED_WITH_NO_BOUND)
    if bound.unsized:  # its worst case is a whole context window
        return worst.or_less(likely)
    return worst.where_unknown(likely)


def at_worst(bound: Bound, limit: int | None) -> Charge:
    """Gives the most that is ever held for a request: its worst case, or else a long reply."""
    return bound.worst(limit).where_unknown(_long_reply(bound, limit)).where_unknown(NOTHING)


def _long_reply(bound: Bound, limit: int | None) -> Charge:
    return bound.known_part.worst(min(limit or CAPPED_OUTPUT_TOKENS, CAPPED_OUTPUT_TOKENS))


class Hold:
    """The bill of a request that ended without reporting its usage. Each of its `listeners` is told of any change.

    An `abandoned` request may have been run to its end. Any other got a reply or an error, and `written` is about how
    many tokens that had.
    """

    def __init__(
        self, usage: Usage | None, bound: Bound, limit: int | None, policy: Policy, *, abandoned: bool, written: int = 0
    ) -> None:
        self.bound, self._is_hard = bound, policy == "hard"
        self._at_worst = Bill(Charge.of([usage]), bound.worst(limit)) if abandoned else Bill.of(usage, bound, limit)
        self._long_reply = _long_reply(bound, limit)
        self._seen = bound.known_part.worst(written).where_unknown(NOTHING) if written else NOTHING
        self.bill = Bill()
        self.listeners: list[Callable[[Charge], None]] = []

    def revise(self, dearest: Charge) -> None:
        """Sets what is held, from the dearest request of its kind."""
        likely = dearest.times(_HELD).where_unknown(self._long_reply).or_more(self._seen)
        worst = self._at_worst.held
        held = worst.where_unknown(likely) if self._is_hard else worst.or_less(likely)
        before = self.bill.held
        self.bill = Bill(self._at_worst.measured, held.where_unknown(NOTHING), unpriced=held.usd == NO_BOUND)
        for listener in self.listeners:
            listener(self.bill.held.plus(before.times(-1)))
