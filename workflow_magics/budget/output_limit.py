"""The output limit of each request: the one that the user gave, or else one fitted to the job and the cap.

A low limit reserves little, so that many requests fit under a cap at once. A high one cuts off few replies.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.budget.axes import CAPPED_OUTPUT_TOKENS
from workflow_magics.budget.kinds import KindUsage
from workflow_magics.budget.ledger import Meter
from workflow_magics.budget.usage import Bound

ENOUGH_REPLIES = 8
LOWEST_FLOOR = 256
HIGHEST_SHARE = 32_768
MOST_WIDENINGS = 3
_NEARLY = 0.9  # of the limit. A reply that ends well short of it was cut off by something else

# Each spend cap that a request is under, with the width of the run or subflow that has it.
Caps = Iterable[tuple[Meter, int]]


def floor(kind: KindUsage) -> int:
    """Gives twice the longest reply of a kind. Until enough are known, that is no reason to go below the default."""
    return max(2 * kind.longest_reply, LOWEST_FLOOR if kind.replies >= ENOUGH_REPLIES else CAPPED_OUTPUT_TOKENS)


def share(caps: Caps, bound: Bound) -> int:
    """Gives the output tokens that each slot can reserve, with three quarters of what is left still free."""
    shares = (min(left / width / 4, left - input_cost) / rate for left, input_cost, rate, width in _rates(caps, bound))
    return min([HIGHEST_SHARE, *map(int, shares)])


def affordable(caps: Caps, bound: Bound) -> float:
    """Gives the output tokens that all that is left would pay for."""
    return min((int((left - input_cost) / rate) for left, input_cost, rate, _ in _rates(caps, bound)), default=math.inf)


def _rates(caps: Caps, bound: Bound) -> Iterator[tuple[Decimal, Decimal, Decimal, int]]:
    """Yields, for each cap that output counts against: what is left, the input's cost, a token's cost and the width."""
    for meter, width in caps:
        left, tokens = meter.cap - meter.spent, bound.input_tokens or 0
        if meter.axis == "maxTokens":
            yield left, Decimal(tokens), Decimal(1), width
        elif bound.price is None:  # so no output is known to be affordable
            yield Decimal(0), Decimal(0), Decimal(1), width
        elif bound.price.output:
            yield left, bound.price.of(tokens, 0), bound.price.of(0, 1), width


@dataclass(slots=True)
class ServerLimits:
    """The highest output limit that a model's server has taken in this run, and the lowest that it has refused."""

    taken: int = CAPPED_OUTPUT_TOKENS
    refused: int | None = None

    def below(self, limit: int) -> int:
        """Gives the limit to fall back on when this one is refused."""
        return self.taken if self.taken < limit else CAPPED_OUTPUT_TOKENS


class FixedLimit:
    """One child's output limit, when that is the same for each request. `None` is the model's own."""

    def __init__(self, tokens: int | None) -> None:
        self.tokens = tokens
        self.why_cut_off = f"at {tokens:,} tokens: raise --max-output-tokens" if tokens else "at the model's own limit"

    def choose(self, bound: Bound) -> int | None:
        """Sets and gives the limit for the next request."""
        return self.tokens

    def without_share(self, bound: Bound) -> int | None:
        """Gives what the chosen limit would be if the request took no share of the cap."""
        return self.tokens

    def taken(self, *, cut_off: bool) -> None:
        """Notes that the server replied under the chosen limit."""

    def widen(self, bound: Bound, output_tokens: int | None) -> bool:
        """Raises the limit after a reply was cut off, and says whether it could. If not, see `why_cut_off`."""
        return False

    def narrow(self, bound: Bound) -> bool:
        """Lowers the limit after the server refused it, and says whether it could."""
        return False


class FittedLimit(FixedLimit):
    """One child's output limit, fitted to each request: the floor of its kind, or its share of the cap if more."""

    tokens: int

    def __init__(
        self, kind: Callable[[], KindUsage], caps: Callable[[], Caps], server: ServerLimits, *, takes_share: bool
    ) -> None:
        super().__init__(CAPPED_OUTPUT_TOKENS)
        self._kind, self._caps, self._server, self._takes_share = kind, caps, server, takes_share
        self._widenings = 0
        self._wider = 0  # the least for this turn, once a reply has been cut off
        self._cut_off_at = 0
        self._refused: int | None = None  # for this turn. The server is blamed only once it takes a lower one

    def choose(self, bound: Bound) -> int:
        self.tokens = self._allowed(share(self._caps(), bound) if self._takes_share else 0, bound)
        return self.tokens

    def without_share(self, bound: Bound) -> int:
        return min(self.tokens, self._allowed(0, bound))

    def taken(self, *, cut_off: bool) -> None:
        server = self._server
        if self._refused:
            server.taken = server.below(self._refused)
            server.refused, self._refused = min(self._refused, server.refused or self._refused), None
        if server.refused is None or self.tokens < server.refused:
            server.taken = max(server.taken, self.tokens)
        if not cut_off:
            self._widenings = self._wider = self._cut_off_at = 0

    def widen(self, bound: Bound, output_tokens: int | None) -> bool:
        cut_off_at = self.tokens
        wanted = max(4 * cut_off_at, CAPPED_OUTPUT_TOKENS)
        paid_for = max(affordable(self._caps(), bound), CAPPED_OUTPUT_TOKENS)
        self._wider, self._cut_off_at = self._under_refusals(int(min(wanted, paid_for))), cut_off_at
        if (output_tokens or cut_off_at) < cut_off_at * _NEARLY or (bound.output_tokens or math.inf) <= cut_off_at:
            self.why_cut_off = "at the model's own limit"
        elif paid_for <= cut_off_at:
            self.why_cut_off = f"at {cut_off_at:,} tokens, and the cap leaves no room for more: raise the cap"
        elif self._wider <= cut_off_at:
            self.why_cut_off = f"at {cut_off_at:,} tokens, and the server refuses a higher limit"
        elif self._widenings == MOST_WIDENINGS:
            self.why_cut_off = f"at {cut_off_at:,} tokens, for the fourth time: set a higher --max-output-tokens"
        else:
            self._widenings += 1
            return True
        return False

    def narrow(self, bound: Bound) -> bool:
        if self.tokens <= max(CAPPED_OUTPUT_TOKENS, bound.least_limit):
            return False
        self._refused = self.tokens
        self._wider = self._under_refusals(self._wider)
        return self._allowed(0, bound) > self._cut_off_at or not self._cut_off_at

    def _allowed(self, shared: int, bound: Bound) -> int:
        limit = max(floor(self._kind()), shared)
        if refused := self._refused or self._server.refused:
            limit = min(limit, self._server.below(refused))
        if self._wider:  # the floor has doubled with the cut-off reply, but the cap may not pay for that
            limit = max(self._wider, min(limit, shared))
        return max(limit, bound.least_limit)

    def _under_refusals(self, limit: int) -> int:
        """Gives a limit that the server may take. Since a refusal is free, it tries half of the lowest refused."""
        refused = self._refused or self._server.refused
        return limit if refused is None or limit < refused else max(refused // 2, self._server.below(refused))
