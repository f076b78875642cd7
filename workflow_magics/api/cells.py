"""A workflow as it is written, in a cell or in a file: its kind, its flags and its body."""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from workflow_magics.api import flags, options
from workflow_magics.api.flags import tokens
from workflow_magics.errors import Refused
from workflow_magics.flows.definition import source
from workflow_magics.spelling import did_you_mean

Body = str | dict[str, Any]

MAGICS = ("workflow", "taskflow", "agent", "fusion")
MAGIC_LINE = re.compile(rf"\s*%%({'|'.join(MAGICS)})(\s.*)?", re.DOTALL)
PANEL_FLAGS = ("--member", "--judge")
MAX_BYTES = 10_000_000

# What a file says of the cell that it was copied from has no bearing on whoever runs it.
_OF_THE_CELL = ("output", "save", "background", "quiet", "no_raise")
_REMARKS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")


@dataclass(frozen=True)
class Cell:
    """A workflow's text. `heading` stands for the lines above the body, so line numbers are those the user sees."""

    magic: str
    body: Body
    line: str = ""
    heading: str = ""
    file: Path | None = None
    preset: Mapping[str, Any] = field(default_factory=dict)  # options that came as JSON, not as flags

    @classmethod
    def typed(cls, magic: str, line: str, body: str) -> "Cell":
        whole, body, moved = tokens.continued(line, body)
        return cls(magic, body, whole, "".join(f"# {each}\n" for each in (f"%%{magic} {line}", *moved)))

    @classmethod
    def from_text(cls, text: str) -> "Cell":
        """Reads a script, or the whole of a cell."""
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        remarks = match[0] if (match := _REMARKS.match(text)) else ""
        first, _, body = text.removeprefix(remarks).partition("\n")
        if not (magic := MAGIC_LINE.fullmatch(first)):
            return cls("workflow", text)
        cell = cls.typed(magic[1], (magic[2] or "").strip(), body)
        return replace(cell, heading=remarks + cell.heading)

    @classmethod
    def from_file(cls, path: Path) -> "Cell":
        """Reads a script, a cell's text, a flow or an invocation."""
        cell = _read(path)
        data = source.read(cell.body) if _is_json(path) and "scriptPath" in cell.body else None
        if isinstance(data, dict) and "scriptPath" in data:
            return _invoked(data, path.parent)
        return cell

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Cell":
        return _invoked(data, Path()) if "scriptPath" in data else cls("taskflow", data)

    def flags(
        self, variables: Mapping[str, Any], replaced: Collection[str] = ()
    ) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """Gives its options and its panel's models. A flag that the caller has replaced need not make sense here."""
        unread = {*replaced, *(_OF_THE_CELL if self.file else ())}
        parser = parser_of(self.magic)
        try:
            kept = [each for each in tokens.of_line(self.line) if flags.option_named(each.name) not in unread]
            parsed = parser.parse(kept, variables)
            given = parsed.options()
        except Refused as error:
            raise (Refused(f"In {self.file}: {error}") if self.file else error) from None
        return given | dict(self.preset), {name: parsed.flags[name] for name in parser.own}


def parser_of(magic: str) -> flags.Parser:
    panel = PANEL_FLAGS if magic == "fusion" else ()
    return flags.Parser(dict.fromkeys(panel, "M"), repeatable=panel)


def _invoked(invocation: dict[str, Any], folder: Path) -> Cell:
    """Reads the cell that an invocation's `scriptPath` names, with its `input` and its `budget`."""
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
    found = folder / path if os.path.exists(folder / path) else path  # noqa: PTH110 (any length of name)
    return replace(_read(found), preset=preset)  # not `from_file`, or an invocation could name itself


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _read(path: Path) -> Cell:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Refused(f"{path} is over {MAX_BYTES // 10**6} MB. Keep data in a file of its own.")
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}. The working folder is {Path.cwd()}.") from None
    except ValueError as error:
        raise Refused(f"cannot read {path} as UTF-8 text: {error}") from None
    return replace(Cell("taskflow", text) if _is_json(path) else Cell.from_text(text), file=path)
