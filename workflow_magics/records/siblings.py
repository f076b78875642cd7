"""Calls that were made from one template, and the part of each prompt that is its own."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from workflow_magics.records.call import Call

GAP = "…"
_SHORTEST_TEMPLATE = 12  # characters; prompts may share fewer by chance
_INDEX = re.compile(r"(?<=\.)\d+|(?<=/t)\d+|#\d+")
_LETTER = r"[0-9A-Za-z\xc0-\u04ff]"  # of the scripts that put spaces between words
_LAST_WORD, _FIRST_WORD = re.compile(rf"(?<!{_LETTER}){_LETTER}+\Z"), re.compile(rf"\A{_LETTER}+")


@dataclass(frozen=True)
class Template:
    """What some prompts share: their opening, their closing, and whole lines between those."""

    opening: str = ""
    closing: str = ""
    lines: frozenset[str] = frozenset()

    @classmethod
    def of(cls, prompts: Iterable[str]) -> "Template":
        """Infers the template. Fewer than two different prompts show none."""
        different = list(set(prompts))
        if len(different) < 2:
            return cls()
        opening = _LAST_WORD.sub("", _shared_opening(different))
        closing = _FIRST_WORD.sub("", _shared_opening([each[len(opening) :][::-1] for each in different])[::-1])
        between = (set(cls(opening, closing).middle(each).splitlines()) for each in different)
        return cls(opening, closing, frozenset(set.intersection(*between)))

    def __len__(self) -> int:
        return len(self.opening) + len(self.closing) + sum(map(len, self.lines))

    def fits(self, prompt: str) -> bool:
        """Whether a prompt has all of the template, and that is too long for chance."""
        whole = prompt.startswith(self.opening) and prompt.endswith(self.closing)
        return whole and len(self) >= _SHORTEST_TEMPLATE and all(line in prompt for line in self.lines)

    def middle(self, prompt: str) -> str:
        return prompt.removeprefix(self.opening).removesuffix(self.closing)

    def own(self, prompt: str) -> str:
        """Gives the part of a prompt that the template does not explain."""
        return "\n".join(line for line in self.middle(prompt).splitlines() if line not in self.lines).strip()


@dataclass(frozen=True, eq=False)
class Siblings:
    """Calls made in one place. They `are_rows` if each asks about an item of its own."""

    calls: Sequence[Call]
    template: Template
    are_rows: bool = True


def siblings(calls: Collection[Call]) -> dict[Call, Siblings]:
    """Maps each call to the calls that were made where it was, itself included.

    Those are the calls of its kind. If it has none, they are those at the same step of its fan-out's other branches.
    """
    kinds, steps = Counter(call.queued.kind for call in calls), Counter[tuple[int, ...]]()
    by_site: dict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        kind, place = call.queued.kind, call.queued.place
        steps[place] += bool(place)
        site = kind if kind and kinds[kind] > 1 else (_INDEX.sub("", call.queued.position), steps[place])
        by_site[call.phase, site].append(call)
    return {call: found for alike in by_site.values() for found in _by_template(alike) for call in found.calls}


def own_part(text: str, others: Iterable[str]) -> str:
    """Gives a text from the first word in which it differs from all the others, or whole if it has no such word."""
    shared = max((_shared_opening([text, other]) for other in others if other != text), key=len, default="")
    return text if shared == text else text[len(_LAST_WORD.sub("", shared)) :]


def _by_template(calls: list[Call]) -> Iterator[Siblings]:
    """Splits calls that share no template, as in a list of calls that are written out, by how their prompts open."""
    template = Template.of(call.question for call in calls)
    if len(template) >= _SHORTEST_TEMPLATE:
        yield Siblings(calls, template)
        return
    by_opening: dict[str, list[Call]] = defaultdict(list)
    for call in calls:
        by_opening[call.question[:_SHORTEST_TEMPLATE]].append(call)
    fanned_out = len(by_opening) > 1 and len({call.queued.place for call in calls}) > 1
    yield Siblings([alike[0] for alike in by_opening.values() if len(alike) == 1], template, fanned_out)
    for alike in by_opening.values():
        if len(alike) > 1:
            shared = Template.of(call.question for call in alike)
            yield Siblings(alike, shared, fanned_out or len(shared) > 0)


def _shared_opening(texts: list[str]) -> str:
    first, last = min(texts, default=""), max(texts, default="")  # what these two share, all share
    return first[: bisect.bisect(range(1, len(first) + 1), False, key=lambda size: not last.startswith(first[:size]))]
