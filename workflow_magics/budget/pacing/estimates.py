"""How many tokens a request will use, going by what requests of its kind have used."""

from dataclasses import dataclass
from typing import NamedTuple

from workflow_magics.budget.axes import CAPPED_OUTPUT_TOKENS

CHARACTERS_PER_TOKEN = 4
_MEMORY = 32  # requests, after which the older ones count for less and less
_TELLING_SPREAD = 50  # characters. Sizes that differ by less say little about tokens a character


class Tokens(NamedTuple):
    input: float = 0.0
    output: float = 0.0

    @property
    def total(self) -> float:
        return self.input + self.output


NO_TOKENS = Tokens()


@dataclass(slots=True)
class Request:
    """A request as its provider's pace knows it. `size` is the length of its input, in about characters."""

    model: str
    kind: str
    size: int
    output_limit: int | None
    number: int = 0  # in the order of leaving
    left_at: float = 0.0
    tokens: Tokens = NO_TOKENS  # an estimate, until it has ended


class Estimator:
    """Fits a line from size to input tokens, and keeps the mean output, for one kind of request."""

    def __init__(self) -> None:
        self._seen = 0
        self._size = self._input = self._output = 0.0
        self._size_variance = self._covariance = self._squared_error = 0.0

    @property
    def error(self) -> float:
        """How far its estimates of a request's total have typically been off."""
        return float(self._squared_error**0.5)

    def estimate(self, request: Request) -> Tokens:
        """Gives the likely use. Until there has been a reply it assumes a long one, which that reply corrects."""
        if not self._seen:
            longest = min(request.output_limit or CAPPED_OUTPUT_TOKENS, CAPPED_OUTPUT_TOKENS)
            return Tokens(request.size / CHARACTERS_PER_TOKEN, longest)
        prior = _TELLING_SPREAD**2
        slope = (self._covariance + prior / CHARACTERS_PER_TOKEN) / (self._size_variance + prior)
        sent = self._input + min(max(slope, 0), 1) * (request.size - self._size)
        return Tokens(max(1, sent), min(self._output, request.output_limit or self._output))

    def learn(self, request: Request, used: Tokens) -> None:
        error = used.total - self.estimate(request).total if self._seen else 0
        self._seen += 1
        weight = 1 / min(self._seen, _MEMORY)
        longer, more = request.size - self._size, used.input - self._input
        self._size += weight * longer
        self._input += weight * more
        self._output += weight * (used.output - self._output)
        self._size_variance = (1 - weight) * (self._size_variance + weight * longer * longer)
        self._covariance = (1 - weight) * (self._covariance + weight * longer * more)
        self._squared_error += weight * (error * error - self._squared_error)
