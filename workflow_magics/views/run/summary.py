"""What the views say about a run, worked out once for all of them. Its size does not grow with the run."""

import itertools
import json
from collections.abc import Iterator
from datetime import datetime, timedelta

from workflow_magics.budget.axes import SPEND_AXES
from workflow_magics.records.journal import events
from workflow_magics.records.state import Approval, RunState, Tally
from workflow_magics.spelling import counted
from workflow_magics.views import text
from workflow_magics.views.run import advice, batches, failures, inputs, models, questions, spend, timeline

MAX_PHASES = 12
MAX_TRACEBACKS = 3
MAX_NAMED = 3
WAITING = "waiting for approval"


def by_kind(tally: Tally) -> dict[str, int]:
    """Counts calls by the mark that each is shown with, in the order of a bar's parts."""
    replayed = tally.replayed - tally.replayed_failures
    unanswered = {status: tally.statuses[status] for status in ("failed", "skipped", "cancelled", "running", "queued")}
    return {"replayed": replayed, "fresh": tally.statuses["completed"] - replayed, **unanswered}


def phases(state: RunState, most: int = MAX_PHASES) -> list[tuple[str, Tally]]:
    """Gives the titles and tallies of the latest phases."""
    latest = list(itertools.islice(reversed(state.phases.items()), most))
    return [(text.line(title, 40), tally) for title, tally in reversed(latest)]


def basis(state: RunState) -> str:
    """Says in brackets why a run's figures are not a bill, if they are not."""
    if state.start.dry_run:
        return " (DRY RUN)"
    return f" ({simulated(state)})" if state.simulated else ""


def simulated(state: RunState) -> str:
    """Gives the label of a run that used `sim`. One that also spent real money must not pass for a free one."""
    if not state.simulated:
        return ""
    return "PARTLY SIMULATED" if state.mixed else "SIMULATED"


def headline(state: RunState) -> str:
    counts = by_kind(state.total) | {"queued": state.waiting}
    parts = [f"{state.total.fresh:,} fresh", f"{state.total.replayed:,} replayed"]
    for name in ("running", "queued", "failed", "skipped", "cancelled"):
        if counts[name]:
            parts.append(f"{counts[name]:,} {name}")
    if state.branch_errors:
        parts.append(f"{counted(len(state.branch_errors), 'branch', 'branches')} raised")
    return ", ".join(parts)


def legend(state: RunState, known: int) -> list[tuple[str, int, str]]:
    """Gives the calls by how they stand, each with its look and its words. They add up to the `known` calls."""
    counts = by_kind(state.total) | {"queued": state.waiting}
    answer = "placeholder" if state.start.dry_run else "fresh answer"
    rows = [("fresh", counts["fresh"], answer if counts["fresh"] == 1 else f"{answer}s")]
    rows += [(kind, number, kind) for kind, number in counts.items() if number and kind != "fresh"]
    if (to_come := known - sum(counts.values())) > 0:
        rows.append(("queued", to_come, "to come"))
    return rows


def spent(state: RunState) -> str:
    """Sums up what the run has taken. Its fresh children are counted only if the legend leaves that unclear."""
    said, counts = spend.headline(state), by_kind(state.total)
    if state.total.fresh != counts["fresh"] + counts["running"]:
        said = f"{counted(state.total.fresh, 'fresh child', 'fresh children')} started · {said}"
    meter = state.spending.meters.get("maxUSD")
    if meter is None:
        return said
    own = spend.own_held(state, meter)
    held = f"{text.dollars(own)} more held" if own else ""
    return text.dotted(said, held, f"cap {text.dollars(meter.cap)}")


def unanswered(state: RunState) -> bool:
    """Says whether the run completed although none of its calls got an answer."""
    statuses = state.total.statuses
    return state.status == "completed" and not statuses["completed"] and bool(statuses["failed"] or statuses["skipped"])


def status(state: RunState) -> str:
    if asked := questions.waiting(state):
        return waiting_for(asked[0])
    if unanswered(state):
        return f"{state.status}, but no call was answered"
    return with_failures(state, state.status)


def with_failures(state: RunState, ending: str) -> str:
    """Adds a run's failures to how it ended, unless that is an error already."""
    failed = "" if state.status in ("running", "error") else failures.count(state)
    return f"{ending}, {failed}" if failed else ending


def look(state: RunState) -> str:
    """Gives the mark and colour of the run as a whole. It is green only if nothing went wrong."""
    is_flawed = state.status == "completed" and (unanswered(state) or failures.count(state))
    return "warning" if is_flawed or questions.waiting(state) else state.status


def moment(state: RunState, now: float) -> str:
    """Gives the time of day at which the run was `now` seconds old."""
    return f"{(datetime.fromisoformat(state.start.started_at) + timedelta(seconds=now)).astimezone():%H:%M:%S %Z}"


def warning(state: RunState) -> str:
    """Gives the warning that a view puts first, if there is one."""
    return "Warning: no call was answered. The result rests on no model's answer." if unanswered(state) else ""


def why(state: RunState) -> str:
    """Says why the run ended as it did, and how to go on. It is empty for one that completed."""
    reason = _reason(state)
    return f"{reason}\n{left}" if reason and (left := batches.left_behind(state)) else reason


def _reason(state: RunState) -> str:
    kept = _kept(state)
    if stop := state.stop:
        if stop.axis in SPEND_AXES:
            reason = f"{stop.reason} ({stop.message}).{spend.since_the_stop(state, stop.axis)}"
            return f"{spend.HALTED}\nReason: {reason}\n{spend.way_on(state, stop.axis)}{kept}"
        if stop.axis not in state.start.budget:  # a flow's gate or approval
            return text.block(stop.reason or stop.message, 1200)
        cap = int(state.start.budget[stop.axis])
        allowed = text.limit(cap) if stop.axis == "runtimeMs" else counted(cap, "fresh child", "fresh children")
        return (
            f"The run was {stop.message}, which allows {allowed}{f': {stop.reason}' if stop.reason else ''}. "
            f"If you intend this scale, raise {advice.flag(state, stop.axis)} and run it again.{kept}"
        )
    if state.status == "interrupted":
        return f"Its process ended before the run did. Run it again to finish.{kept}"
    if state.end and state.end.error:
        error = text.block(state.end.error, 1200)
        return f"{error}\n{kept.strip()}" if kept else error
    return ""


def _kept(state: RunState) -> str:
    answers = state.total.statuses["completed"] - state.answers_not_kept
    if not answers or state.start.dry_run:
        return ""
    condition = ", if you drop --fresh" if state.start.replay == "fresh" else ""
    return f" {counted(answers, 'finished answer')} will replay for free{condition}."


def problems(state: RunState) -> list[tuple[str, int, str, str]]:
    """Lists each kind of failure: its status, number of calls, cause and detail. The rarer details share a row."""
    rows: list[tuple[str, int, str, str]] = []
    for (status, cause), calls in state.causes.most_common():
        commonest = state.details[status, cause].most_common(MAX_NAMED)
        rows += [(status, number, cause, text.line(detail, 240)) for detail, number in commonest]
        if others := calls - sum(number for _, number in commonest):
            rows.append((status, others, cause, "with other details, which %workflow show lists"))
    return rows


def branch_tracebacks(state: RunState) -> list[str]:
    """Gives a few tracebacks that differ, since one bug usually raises in every branch."""
    different = dict.fromkeys(error.traceback for error in state.branch_errors)
    return [text.block(traceback) for traceback in itertools.islice(different, MAX_TRACEBACKS)]


def other_tracebacks(state: RunState) -> str:
    different = len({error.traceback for error in state.branch_errors})
    return f" ({MAX_TRACEBACKS} of {different:,} different tracebacks)" if different > MAX_TRACEBACKS else ""


def notes(state: RunState) -> Iterator[str]:
    yield from spend.notes(state)
    yield from _slow_start(state)
    yield from _stopped_subflows(state)
    yield from _fallbacks(state)
    if state.mixed:
        yield "This run mixes sim with a real model. Its caps, its phases and Run.cost count both."
    is_new_job = not state.total.replayed and state.fresh_reasons.keys() == {"prompt"}
    if not is_new_job and (reasons := state.fresh_reasons.most_common()):
        yield f"Fresh because: {'; '.join(f'{reason} ({calls:,})' for reason, calls in reasons)}."
    yield from inputs.notes(state)
    if state.throttles:
        yield f"{counted(state.throttles, 'throttled request')} had to be sent again, at no charge."
    if state.workers:
        busiest = [f"{text.line(name, 60)} ({tasks:,})" for name, tasks in state.workers.most_common(MAX_NAMED)]
        yield f"Ran on {counted(len(state.workers), 'worker')}: {text.some(busiest, len(state.workers))}."
    if state.unchecked_tools:
        yield f"{counted(state.unchecked_tools, 'replayed call')} had used tools, which were not run again."
    if state.tool_errors:
        yield f"{counted(state.tool_errors, 'tool call')} raised. The model was told, and the journal has each."
    if state.abandoned:
        yield f"{counted(state.abandoned, 'child', 'children')} ignored cancellation and had to be abandoned."
    if left := state.left_running.total():
        names = [text.line(name, 40) for name in state.left_running]
        named = text.some(names[:MAX_NAMED], len(names))
        yield f"{counted(left, 'thread')} left running ({named}), since Python cannot stop a thread."


def _slow_start(state: RunState) -> Iterator[str]:
    """Explains an empty stretch at the start of the timeline, unless a cap or a batch may be the cause."""
    ready = timeline.getting_ready(state) if state.end and state.paid and not state.start.batch else 0
    if ready - state.spending.narrowed_seconds > max(1, state.t / 4):
        yield f"The first call waited {text.duration(ready)} for its model to be ready."


def waiting_for(asked: events.ApprovalAsked) -> str:
    return "waiting for an answer" if asked.form else WAITING


def what_was_asked(state: RunState) -> str:
    """Gives the noun for what the run has put to its operator, going by the latest."""
    return "question" if next(reversed(state.approvals.values())).asked.form else "approval"


def approvals(state: RunState, most: int) -> list[tuple[str, str]]:
    """Gives the latest questions, each with its answer."""
    latest = list(itertools.islice(reversed(state.approvals.values()), most))
    return [(questions.gist(each.asked.question), _verdict(state, each)) for each in reversed(latest)]


def _verdict(state: RunState, approval: Approval) -> str:
    if approval.answer is None:
        return "waiting" if state.status == "running" else "not answered"
    if approval.answer.withdrawn:
        return "not answered"
    if approval.asked.form:
        return _answered(state, approval.answer)
    if approval.answer.approved:
        return "approved"
    return "declined" if approval.answer.operator else "declined, with no operator to ask"


def _answered(state: RunState, given: events.ApprovalAnswered) -> str:
    if not given.operator:
        return "not asked in a dry run" if state.start.dry_run else "its default, with nobody to ask"
    if not given.approved:
        return "not answered" if given.answer is None else "not accepted"
    said = given.answer if isinstance(given.answer, str) else json.dumps(given.answer, ensure_ascii=False)
    return f"“{text.line(said, 80)}”{', replayed' if given.replayed else ''}"


def _fallbacks(state: RunState) -> Iterator[str]:
    for (failed, asked), calls in state.fallbacks.most_common(MAX_NAMED):
        pair, reason = f"{models.shown(failed, state)} to {models.shown(asked, state)}", state.fallback_reasons[failed]
        yield f"{counted(calls, 'call')} fell back from {pair}, the first after: {text.line(reason, 120)}"
    if (more := len(state.fallbacks) - MAX_NAMED) > 0:
        yield f"Calls fell back between {counted(more, 'more pair')} of models."


def _stopped_subflows(state: RunState) -> Iterator[str]:
    for each in state.stopped_subflows[:MAX_NAMED]:
        if stop := each.stop:
            reason = f": {stop.reason}" if stop.reason else ""
            yield f"Subflow {text.line(each.start.title, 40)} was {stop.message}{reason}."
    if more := state.stopped_subflows[MAX_NAMED:]:
        yield f"{counted(len(more), 'more subflow')} stopped too."
