"""What the views say about a run, worked out once for all of them. Its size does not grow with the run."""

import itertools
from dataclasses import dataclass, replace

from workflow_magics.records.state import Call, RunState, Tally
from workflow_magics.spelling import counted, snake_case
from workflow_magics.views import text

MAX_PHASES = 12
MAX_TRACEBACKS = 3


@dataclass(frozen=True)
class Counts:
    title: str
    calls: int
    answered: int  # by a fresh child
    recalled: int  # by a replay
    fresh: int
    replayed: int
    failed: int
    skipped: int
    cancelled: int
    running: int
    queued: int
    tokens: str
    cost: str

    @property
    def ended(self) -> int:
        return self.calls - self.running - self.queued


@dataclass(frozen=True)
class CallRow:
    name: str
    phase: str
    kind: str  # fresh or replayed if it completed, otherwise its status
    outcome: str
    seconds: str
    tokens: str


def counts(tally: Tally, title: str = "", held: int = 0) -> Counts:
    statuses = tally.statuses
    recalled = tally.replayed - tally.replayed_failures
    return Counts(
        title=text.line(title, 40),
        calls=statuses.total() + held,
        answered=statuses["completed"] - recalled,
        recalled=recalled,
        fresh=tally.fresh,
        replayed=tally.replayed,
        failed=statuses["failed"],
        skipped=statuses["skipped"],
        cancelled=statuses["cancelled"],
        running=statuses["running"],
        queued=statuses["queued"] + held,
        tokens=text.tokens(tally.spend),
        cost=text.cost(tally.spend),
    )


def phases(state: RunState, most: int = MAX_PHASES) -> list[Counts]:
    """The latest ones."""
    latest = list(itertools.islice(reversed(state.phases.items()), most))
    return [counts(tally, title) for title, tally in reversed(latest)]


def call_row(call: Call) -> CallRow:
    completed = call.status == "completed"
    return CallRow(
        name=text.line(call.label or call.prompt, 60),
        phase=text.line(call.phase or "", 40),
        kind=("replayed" if call.replayed else "fresh") if completed else call.status,
        outcome=text.line(call.answer if completed else ": ".join(filter(None, (call.cause, call.detail))), 120),
        seconds=text.duration(call.seconds) if call.spans and call.status != "running" else "",
        tokens=text.tokens(call.spend) if call.spans else "",
    )


def models(state: RunState) -> str:
    return text.line(", ".join(state.models), 80)


def headline(state: RunState) -> str:
    total = counts(state.total, held=state.held_by_groups)
    parts = [f"{total.fresh:,} fresh", f"{total.replayed:,} replayed"]
    parts += [
        f"{number:,} {name}"
        for name in ("running", "queued", "failed", "skipped", "cancelled")
        if (number := getattr(total, name))
    ]
    if state.branch_errors:
        parts.append(f"{counted(len(state.branch_errors), 'branch', 'branches')} raised")
    return ", ".join(parts)


def spending(state: RunState) -> str:
    """While a request is in flight its usage is not missing, only not in yet."""
    spend, saved = state.total.spend, state.saved
    if state.status == "running":
        spend = replace(spend, requests=spend.requests - state.requests_in_flight)
    spent = f"{text.tokens(spend)} tokens" if spend.tokens is not None else "tokens not recorded"
    spent += f" · {text.cost(spend)}" if spend.cost is not None else " · cost not recorded"
    if saved.cost:
        return f"{spent} · replay saved {text.cost(saved)}"
    return f"{spent} · replay saved {text.tokens(saved)} tokens" if saved.tokens else spent


def why(state: RunState) -> str:
    """Why the run ended as it did, and how to go on. Empty for one that completed."""
    answers = state.total.statuses["completed"]
    kept = f" {counted(answers, 'finished answer')} will replay for free." if answers else ""
    if state.stop:
        axis, cap = state.stop.axis, int(state.start.budget[state.stop.axis])
        allowed = text.limit(cap) if axis == "runtimeMs" else counted(cap, "fresh child", "fresh children")
        flag = "--" + snake_case(axis).replace("_", "-")
        return (
            f"The run was {state.stop.message}, which allows {allowed}. "
            f"If you intend this scale, raise {flag} and run it again.{kept}"
        )
    if state.status == "interrupted":
        return f"Its process ended before the run did. Run it again to finish.{kept}"
    if state.end and state.end.error:
        error = text.block(state.end.error, 1200)
        return f"{error}\n{kept.strip()}" if kept else error
    return ""


def waiting(state: RunState) -> str:
    reasons = []
    if (queued := state.total.statuses["queued"]) and state.running:
        reasons.append(f"{queued:,} queued for a free slot: --concurrency is {state.start.budget['concurrency']}")
    if held := state.held_by_groups:
        reasons.append(f"{held:,} held by their group's own concurrency")
    return "; ".join(reasons)


def problems(state: RunState) -> list[tuple[str, int, str, str]]:
    """Status, number of calls, cause and the latest detail."""
    return [
        (status, number, cause, text.line(state.examples[status, cause], 240))
        for (status, cause), number in state.causes.most_common()
    ]


def branch_tracebacks(state: RunState) -> list[str]:
    """A few that differ, since one bug usually raises in every branch."""
    different = dict.fromkeys(error.traceback for error in state.branch_errors)
    return [text.block(traceback) for traceback in itertools.islice(different, MAX_TRACEBACKS)]


def notes(state: RunState) -> list[str]:
    found = []
    if state.simulated and len(state.models) > 1:
        found.append("This run mixes sim with a real model, so its totals include made-up tokens and costs.")
    if state.unchecked_tools:
        found.append(f"{counted(state.unchecked_tools, 'replayed call')} had used tools, which were not run again.")
    if state.tool_errors:
        found.append(f"{counted(state.tool_errors, 'tool call')} raised. The model was told, and the journal has each.")
    if state.abandoned:
        found.append(f"{counted(state.abandoned, 'child', 'children')} ignored cancellation and had to be abandoned.")
    return found
