"""What requests used, and totals that admit what they do not know."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class Usage:
    """One request, as its provider reported it. `None` is not reported; cached tokens are part of the input."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: Decimal | None = None

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens


@dataclass(slots=True)
class Spend:
    """A sum over requests. With none it is a true zero; with none measured it is unknown."""

    requests: int = 0
    unbilled: int = 0
    counted: int = 0
    priced: int = 0
    counted_tokens: int = 0
    priced_cost: Decimal = Decimal(0)

    def add(self, usage: Usage | None, *, billed: bool = True) -> None:
        """Add what a request used. `requests` has counted it since it was sent."""
        self.unbilled += not billed
        if usage and (tokens := usage.tokens) is not None:
            self.counted += 1
            self.counted_tokens += tokens
        if usage and usage.cost is not None:
            self.priced += 1
            self.priced_cost += usage.cost

    @property
    def tokens(self) -> int | None:
        return self.counted_tokens if self.counted or not self.requests else None

    @property
    def cost(self) -> Decimal | None:
        return self.priced_cost if self.priced or not self.requests else None

    @property
    def tokens_complete(self) -> bool:
        return self.counted + self.unbilled >= self.requests

    @property
    def cost_complete(self) -> bool:
        return self.priced + self.unbilled >= self.requests
