"""Applies the events of groups, and counts the branches that each has yet to begin."""

from workflow_magics.records.journal import events
from workflow_magics.records.state import OpenGroup, RunState


def group_start(state: RunState, event: events.GroupStart) -> None:
    note_branch(state, event.place)
    state.groups.append(event)
    state.work.group_started(event, len(state.calls))
    if event.concurrency:
        _hold(state, event, begun=event.concurrency)


def branches_begun(state: RunState, event: events.BranchesBegun) -> None:
    state.batches.setdefault(event.group, []).append(event)
    if group := state.narrowed_groups.get(event.group):
        _leave_unbegun(state, group, group.start.size - event.begun)
    else:
        _hold(state, state.groups[event.group], event.begun)


def group_end(state: RunState, event: events.GroupEnd) -> None:
    state.work.group_ended(event.group)
    if group := state.narrowed_groups.pop(event.group, None):
        _leave_unbegun(state, group, 0)


def note_branch(state: RunState, place: tuple[int, ...]) -> None:
    """Notes that the branch at `place` has begun, and so has every earlier one of its group."""
    if place and (group := state.narrowed_groups.get(place[-2])):
        _leave_unbegun(state, group, group.start.size - place[-1] - 1)


def _leave_unbegun(state: RunState, group: OpenGroup, at_most: int) -> None:
    if at_most < group.unbegun:
        state.held_by_groups -= group.unbegun - at_most
        group.unbegun = at_most


def _hold(state: RunState, start: events.GroupStart, begun: int) -> None:
    group = state.narrowed_groups[start.group] = OpenGroup(start, max(0, start.size - begun))
    state.held_by_groups += group.unbegun
