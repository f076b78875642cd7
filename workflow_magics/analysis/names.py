"""Short names for calls, made of what sets each apart from its siblings."""

import re
from collections import Counter
from collections.abc import Sequence

from workflow_magics.records.call import Call
from workflow_magics.records.siblings import GAP, Siblings, own_part, siblings

LONGEST = 700  # more than a view shows, and far less than a prompt can hold
_COMPARED = 24  # how many of a run's first calls, and of its last, are searched for siblings
_SHORT = 28  # characters that even a narrow column shows


def call_names(calls: Sequence[Call], among: Sequence[Call] = ()) -> dict[Call, str]:
    """Names each call by its label, or else by the part of its prompt that its siblings lack.

    To name only a few of a run's calls, give all of them as `among`. The work then does not grow with the run.
    A name is the user's text, so a view must still make it fit to show.
    """
    found = siblings(dict.fromkeys([*among[:_COMPARED], *among[-_COMPARED:], *calls]))
    labels = Counter(call.label for call in found)
    names: dict[Call, str] = {}
    groups = dict.fromkeys(found.values())
    openings = {alike.template.opening for alike in groups if len(alike.template.opening) > _SHORT // 2}
    for alike in groups:
        names |= _named(alike, labels, _lead(alike, openings))
    return {call: names[call] for call in calls}


def is_numbered(label: str) -> bool:
    """Whether a label ends in a number of its own, as "row 3" does, and so may give only a call's position."""
    return bool(re.search(r"(^|\s)#?\d+$", label))


def _named(alike: Siblings, labels: Counter[str | None], lead: str) -> dict[Call, str]:
    template = alike.template
    own = {call: template.own(call.question)[:LONGEST] for call in alike.calls}

    def name(call: Call) -> str:
        if not call.label:
            return f"{lead}{own[call]}" if own[call] else call.question[:LONGEST]
        says_little = labels[call.label] > 1 or is_numbered(call.label)
        adds = says_little and len(template) and own[call] not in call.label
        return f"{call.label[:LONGEST]}: {own[call]}" if adds else call.label[:LONGEST]

    return _told_apart({call: name(call) for call in alike.calls})


def _lead(alike: Siblings, openings: set[str]) -> str:
    """Shortens the opening that siblings share.

    The first words that tell it from the other `openings` stay. So do its last, if the rest says as little as "3".
    """
    opening, few, one_of_several = alike.template.opening.lstrip(), _SHORT // 2, len(openings) > 1
    says_little = all(len(alike.template.own(call.question)) <= few for call in alike.calls)
    if len(opening) <= (_SHORT if says_little or one_of_several else few):
        return opening
    own = own_part(alike.template.opening, openings).lstrip() or opening
    first = re.sub(r"\s+\S*\Z", "", own[:few]) if one_of_several else ""
    last = re.sub(r"\A\S*\s+", "", opening[-_SHORT * 2 // 3 :]) if says_little else ""
    return first + GAP + last


def _told_apart(names: dict[Call, str]) -> dict[Call, str]:
    """Where names are equal, puts the model first if that differs, or else the branch's number in its fan-out."""
    for mark in (lambda call: call.model, lambda call: f"[{call.queued.place[-1]}]" if call.queued.place else ""):
        marks: dict[str, set[str]] = {}
        for call, name in names.items():
            marks.setdefault(name, set()).add(mark(call))
        names = {
            call: f"{mark(call)} {name}".lstrip() if len(marks[name]) > 1 else name for call, name in names.items()
        }
    return names
