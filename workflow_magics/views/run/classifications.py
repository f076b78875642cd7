"""What each `wf.classify` of a run asked, what it saved, and what it can promise."""

import itertools
from collections.abc import Iterator
from decimal import ROUND_DOWN, Decimal
from typing import NamedTuple

from workflow_magics.records.journal.events import Classification
from workflow_magics.records.state import RunState
from workflow_magics.spelling import counted
from workflow_magics.views import text

MAX_TABLES = 3
MAX_CHOICES = 100
_MAX_NAMED = 5


class Choice(NamedTuple):
    """How many rows were `inferred` to have a choice, how many of the sample had it, and how many of those `agreed`."""

    name: str
    inferred: int
    sampled: int
    agreed: int


def latest(state: RunState) -> list[Classification]:
    return list(itertools.islice(reversed(state.classifications.values()), MAX_TABLES))[::-1]


def headline(table: Classification) -> str:
    questions = f"{counted(table.asked - table.shared, 'question')} for " if table.shared else ""
    asked = f"Asked {questions}{table.asked:,} of {counted(table.rows, 'row')} ({table.asked / (table.rows or 1):.1%})"
    if table.outcome != "certified":
        return f"{asked}."
    stored = f", found {table.stored:,} more in the store" if table.stored else ""
    return f"{asked}{stored}, and inferred {table.inferred:,}."


def sentences(state: RunState, table: Classification) -> Iterator[str]:
    if table.outcome == "certified":
        yield from _certified(table)
    elif table.outcome == "all-asked":
        yield f"It found no guesses that it could certify at {_percent(table.agree)}, so every row was asked."
    elif table.outcome == "estimated":
        yield "A dry run cannot tell how few rows will do, so it counts them all. The real run may cost far less."
    elif state.status != "running":
        yield "It was stopped before it could certify its guesses, so the other rows are empty."


def choices(table: Classification) -> list[Choice]:
    """Gives the choices that the sample says least about first."""
    found = (Choice(text.line(name, 60), *counts) for name, *counts in table.choices)
    return sorted(found, key=lambda each: each.sampled)[:MAX_CHOICES]


def _certified(table: Classification) -> Iterator[str]:
    bound = _percent(Decimal(table.rows - table.differing) / table.rows)
    yield (
        f"With {_percent(table.confidence)} confidence, at least {bound} of the rows have the model's answer, "
        f"by a sample of {table.sample:,}."
    )
    if table.saved_usd:
        embeddings = f", less {text.dollars(table.embedding_usd)} for embeddings" if table.embedding_usd else ""
        yield f"That saved about {text.rough_dollars(table.saved_usd)}{embeddings}."
    if unseen := [text.line(name, 30) for name, _, sampled, _ in table.choices if not sampled]:
        named = text.some(unseen[:_MAX_NAMED], len(unseen))
        yield f"The bound says nothing of a rare choice, and the sample had no row of {named}."


def _percent(share: float | Decimal) -> str:
    """Rounds down, so that it promises no more than is so."""
    return f"{(100 * Decimal(str(share))).quantize(Decimal('0.01'), ROUND_DOWN).normalize():f}%"
