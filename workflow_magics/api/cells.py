"""A workflow as it is written, in a cell or in a file: its kind, its flags and its body."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from workflow_magics.api import flags, options, prompts, saved
from workflow_magics.errors import Refused
from workflow_magics.spelling import did_you_mean

MAGICS = ("workflow", "taskflow", "agent", "fusion")
MAGIC_LINE = re.compile(rf"\s*%%({'|'.join(MAGICS)})(\s.*)?", re.DOTALL)

# What a file says of the cell that it was copied from has no bearing on whoever runs it.
_OF_THE_CELL = ("output", "save", "background", "quiet", "no_raise")
_REMARKS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")


@dataclass(frozen=True)
class Cell:
    """`heading` stands for the lines above the body, so that line numbers are those that the user sees."""

    magic: str
    body: str | dict[str, Any]
    line: str = ""
    heading: str = ""
    file: Path | None = None
    preset: Mapping[str, Any] = field(default_factory=dict)  # options that came as JSON, not as flags

    @classmethod
    def typed(cls, magic: str, line: str, body: str) -> "Cell":
        whole, body, moved = flags.continued(line, body)
        return cls(magic, body, whole, "".join(f"# {each}\n" for each in (f"%%{magic} {line}", *moved)))

    @classmethod
    def from_text(cls, text: str) -> "Cell":
        """A script, or the whole of a cell."""
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        remarks = match[0] if (match := _REMARKS.match(text)) else ""
        first, _, body = text.removeprefix(remarks).partition("\n")
        if not (magic := MAGIC_LINE.fullmatch(first)):
            return cls("workflow", text)
        cell = cls.typed(magic[1], (magic[2] or "").strip(), body)
        return replace(cell, heading=remarks + cell.heading)

    @classmethod
    def from_file(cls, file: saved.Saved) -> "Cell":
        if not file.is_json:
            return replace(cls.from_text(file.text), file=file.path)
        if "scriptPath" in file.text:
            from workflow_magics.flows import source

            if isinstance(data := source.read(file.text), dict) and "scriptPath" in data:
                return _invoked(data, file.path.parent)
        return cls("taskflow", file.text, file=file.path)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Cell":
        return _invoked(data, Path()) if "scriptPath" in data else cls("taskflow", data)

    def flags(
        self, variables: Mapping[str, Any], replaced: Collection[str] = ()
    ) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """Its options, and its panel's models. A flag that the caller has replaced need not make sense here."""
        unread = {*replaced, *(_OF_THE_CELL if self.file else ())}
        try:
            kept = [each for each in flags.written(self.line) if flags.option_named(each.name) not in unread]
            line = " ".join(self.line[each.start : each.end] for each in kept)
            given, panel = flags.parse_with(line, variables, prompts.PANEL_FLAGS if self.magic == "fusion" else ())
        except Refused as error:
            raise (Refused(f"In {self.file}: {error}") if self.file else error) from None
        return given | dict(self.preset), panel


def _invoked(invocation: dict[str, Any], folder: Path) -> Cell:
    """`scriptPath`, with its `input` and its `budget`."""
    known = ["scriptPath", "input", "budget"]
    problems = [
        f"{key} is not a field of an invocation, which has {', '.join(known)}.{did_you_mean(str(key), known)}"
        for key in invocation
        if key not in known
    ]
    if not isinstance(name := invocation["scriptPath"], str) or not name.strip():
        problems.append("scriptPath must be the path of a workflow's file.")
    if invocation.get("budget", {}) is None:
        problems.append("budget must be an object, not null. Leave it out to get the defaults.")
    given = {"args": invocation.get("input"), "budget": invocation.get("budget")}
    preset = options.checked(given, lambda option: "input" if option == "args" else option, problems)
    path = Path(name).expanduser()
    file = saved.read(folder / path if os.path.exists(folder / path) else path)  # noqa: PTH110 (any length of name)
    # Not `from_file`, or an invocation could name itself.
    cell = Cell("taskflow", file.text) if file.is_json else Cell.from_text(file.text)
    return replace(cell, file=file.path, preset=preset)
