"""What the calls of one kind have used. Output limits and admission learn from this."""

from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.budget.usage import NOTHING, Charge, Usage


@dataclass(slots=True)
class KindUsage:
    """Measurements of the replies that calls of one kind got, and of the children that reached an answer."""

    replies: int = 0
    longest_reply: int = 0  # in output tokens
    dearest_request: Charge = NOTHING
    finished: int = 0
    finished_total: Charge = NOTHING

    def mean(self, axis: str) -> Decimal:
        """Gives what a finished child has cost on average, or zero if none has finished."""
        return self.finished_total.on(axis) / self.finished if self.finished else Decimal(0)

    def add_reply(self, usage: Usage) -> None:
        if usage.output_tokens is not None:
            self.replies += 1
            self.longest_reply = max(self.longest_reply, usage.output_tokens)
        self.dearest_request = self.dearest_request.or_more(usage.charge)

    def add_child(self, total: Charge) -> None:
        self.finished += 1
        self.finished_total = self.finished_total.plus(total)

    def add_all(self, other: "KindUsage") -> None:
        self.replies += other.replies
        self.longest_reply = max(self.longest_reply, other.longest_reply)
        self.dearest_request = self.dearest_request.or_more(other.dearest_request)
        self.finished += other.finished
        self.finished_total = self.finished_total.plus(other.finished_total)
