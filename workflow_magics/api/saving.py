"""`--save`: a cell as a file that runs as the cell did."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from workflow_magics.api import flags
from workflow_magics.api.cells import MAX_BYTES
from workflow_magics.api.flags import tokens
from workflow_magics.api.options import value_name
from workflow_magics.api.sources import prompts, saved
from workflow_magics.api.sources.plans import Plan
from workflow_magics.budget.usage import Price
from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, to_json

# These say how to run it this once. Saved, `--fresh` would pay again on every run.
OCCASIONAL = frozenset(
    {"save", "fresh", "replay_only", "recover", "dry_run", "confirm", "no_operator"}
    | {"output", "quiet", "no_raise", "background"}
)


class Draft:
    """A cell that is about to be saved. It replaces an earlier file only once its run has been accepted."""

    def __init__(self, plan: Plan, name: str) -> None:
        if plan.cell is None:
            raise Refused("save needs script text or a flow. To share a function, put it in a module.")
        self.path = saved.SearchPath.beside(None).folder / f"{saved.plain_name(name)}.ipy"
        if (namesake := self.path.with_suffix(".json")).exists():
            raise Refused(f"{namesake} already has the name {namesake.stem}. Save this one under another.")
        cell = plan.cell
        left_out = OCCASIONAL | (prompts.BUDGET_OPTIONS if cell.magic in prompts.MAGICS else set())
        kept = [(flags.flag(option), value) for option, value in plan.chosen.items() if option not in left_out]
        kept += [(flag, model) for flag, models in plan.panel.items() for model in models]
        line = " ".join(spelled(flag, value, plan.variables) or _unsaveable(flag) for flag, value in kept)
        in_flags = (tokens.variable_name(word) for each in tokens.of_line(line) for word in each.words)
        self.needs = list(dict.fromkeys([*filter(None, in_flags), *plan.script.needs()]))
        remark = f"  # needs: {', '.join(self.needs)}" if self.needs else ""
        body = cell.body if isinstance(cell.body, str) else json.dumps(cell.body, indent=2, ensure_ascii=False) + "\n"
        self._text = f"%%{cell.magic} {line}".strip() + f"{remark}\n{body}"
        self._replaces = self.path.exists()
        if len(self._text.encode(errors="replace")) > MAX_BYTES:
            raise Refused(f"{self.path.name} would be over {MAX_BYTES // 10**6} MB. Keep data in its own file.")

    @contextlib.contextmanager
    def written(self) -> Iterator[None]:
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}.draft")
        try:
            if self.path.is_dir():
                raise IsADirectoryError("it is a folder")
            draft.parent.mkdir(exist_ok=True)
            draft.write_text(self._text, encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise Refused(f"cannot save {self.path}: {error}") from None
        try:
            yield
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    @property
    def notice(self) -> str:
        needs = f" It needs these notebook variables: {', '.join(self.needs)}." if self.needs else ""
        replaced = ", in place of the earlier one" if self._replaces else ""
        return f"Saved {saved.FOLDER}/{self.path.name}{replaced}.{needs}"


def spelled(flag: str, value: Any, variables: Mapping[str, Any]) -> str | None:
    """Writes a flag as it would be typed. An object goes by the name of a variable that holds it, if one does."""
    option = flags.option_named(flag)
    expected = value_name(option) if option else "M"
    if not expected:
        return flag
    text = _as_json(value) if expected == "JSON" else _as_text(value)
    # As JSON, a DataFrame or a model would come back as something else.
    if text is None or (expected == "JSON" and not _is_plain(value)):
        if holders := [name for name, held in variables.items() if held is value and name.isidentifier()]:
            return f"{flag} ${min(holders, key=lambda name: name.startswith('_'))}"
        if text is None:
            return None
    if expected == "JSON" and text[0] in "[{":
        return f"{flag} {text}"
    escaped = text.replace('"', '\\"')
    quoted = [f"'{text}'", f'"{escaped}"', f"\u201c{text}\u201d"]
    words = quoted if expected == "JSON" else [text, *quoted]
    for word in words:
        with contextlib.suppress(Refused):
            read = flags.Parser({flag: "TEXT"}).parse(tokens.of_line(f"{flag} {word}"), {})
            if read.flags == {flag: text} and not word.endswith(("\\", '\\"')):
                return f"{flag} {word}"
    return None


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)


def _as_json(value: Any) -> str | None:
    try:
        data = to_json(value)
    except NotJson:
        return None
    text = json.dumps(data, ensure_ascii=False)
    text = text if text.isprintable() else json.dumps(data)
    return text.replace("'", "\\u0027") if isinstance(data, str) else text  # it goes between single quotes


def _as_text(value: Any) -> str | None:
    match value:
        case Price(input=input, output=output):
            return f"{input:f}/{output:f}"
        case Decimal():
            return f"{value:f}"
        case str() | int() | Path():
            return " ".join(str(value).splitlines())
    return None


def _unsaveable(flag: str) -> str:
    raise Refused(f"The value of {flag} cannot be written in a file. Put it in a variable, and pass that.")
