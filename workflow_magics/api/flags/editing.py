"""A cell's flags, changed one at a time. Whatever is not changed stays as it was typed."""

import re
from collections.abc import Iterator

from workflow_magics.api import flags, options
from workflow_magics.api.flags import tokens
from workflow_magics.errors import Refused

_HEAD = re.compile(r"(?P<magic>(?:\s*#.*\n)*\s*%%(?P<name>\w+))(?P<flags>(?:.*\\[^\S\n]*\n)*[^\r\n]*)")
_CONTINUATION = re.compile(r"\\[^\S\n]*\n")
# One axis in the object that --budget takes, which is flat, and may be spelled as JSON or as Python.
_MEMBER = re.compile(
    r"""\\?["'](?P<axis>[\w-]+)\\?["']\s*:\s*(?:\\?["'](?P<text>[^"'\\]*)\\?["']|(?P<bare>[^,}\s]+))"""
)


class FlagsLine:
    def __init__(self, cell: str, magics: tuple[str, ...]) -> None:
        head = _HEAD.match(cell)
        if not head or head["name"] not in magics:
            raise Refused(f"This needs a cell that starts with {' or '.join(f'%%{name}' for name in magics)}.")
        self.before, self.body = head[0], cell[head.end() :]
        self._magic, self._text = head["magic"], head["flags"]

    def __str__(self) -> str:
        return self._magic + self._text

    def get(self, option: str) -> str:
        """Gives an option's value as typed, in a flag of its own or in --budget. It is empty if it is in neither."""
        own = (" ".join(each.words) for each in self._written(option))
        return next(own, "") or next((member["text"] or member["bare"] or "" for member in self._members(option)), "")

    def set(self, option: str, value: str) -> None:
        """Sets an option, in place if its flag is there. An axis that was in --budget moves to its own flag."""
        if not (written := self._written(option)):
            self.add(f"{flags.flag(option)} {value}")
        else:
            first, *repeats = written
            for repeat in reversed(repeats):
                self._cut(repeat)
            start = first.end
            for word in reversed(first.words):
                start = self._joined.rindex(word, first.start, start)
            self._splice(start, first.end, value if first.words else f" {value}")
        self._remove_from_budget(option)

    def add(self, text: str) -> None:
        """Adds text after the last flag, and so before a comment."""
        end = max((each.end for each in tokens.of_line(self._joined)), default=0)
        self._splice(end, end, f" {text}")

    def remove(self, option: str) -> None:
        for each in reversed(self._written(option)):
            self._cut(each)
        self._remove_from_budget(option)

    @property
    def _joined(self) -> str:
        """Gives the flags as one line, with everything at the position that it has in the text."""
        return _CONTINUATION.sub(lambda found: " " * len(found[0]), self._text)

    def _written(self, option: str) -> list[tokens.Written]:
        return [each for each in tokens.of_line(self._joined) if flags.option_named(each.name) == option]

    def _members(self, option: str) -> Iterator[re.Match[str]]:
        for budget in self._written("budget"):
            members = _MEMBER.finditer(self._joined, budget.start, budget.end)
            yield from (member for member in members if options.canonical(member["axis"]) == option)

    def _remove_from_budget(self, option: str) -> None:
        while member := next(self._members(option), None):
            before, after = self._joined[: member.start()].rstrip(), self._joined[member.end() :]
            if comma := re.match(r"\s*,\s*", after):
                self._splice(member.start(), member.end() + comma.end(), "")
            elif before.endswith(","):
                self._splice(len(before) - 1, member.end(), "")
            else:
                self._cut(next(each for each in self._written("budget") if each.end >= member.end()))

    def _cut(self, flag: tokens.Written) -> None:
        """Removes a flag and the space before it, unless that is the indent of a line that goes on."""
        start, end = len(self._joined[: flag.start].rstrip()), flag.end
        if "\n" in self._text[start : flag.start] and (gap := re.match(r"[ \t]+(?=[^\s\\])", self._text[end:])):
            start, end = flag.start, end + gap.end()
        self._splice(start, end, "")

    def _splice(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]
