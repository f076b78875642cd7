"""The one parser of flags, for a cell's line, a command and the command line."""

import ast
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workflow_magics.api import options
from workflow_magics.api.flags import tokens
from workflow_magics.errors import Refused
from workflow_magics.json_data import MAX_DEPTH
from workflow_magics.spelling import did_you_mean

# The notebook's variables. `None` stands for a shell, which has already unquoted and expanded the words.
Variables = Mapping[str, Any] | None


def flag(option: str) -> str:
    return "-o" if option == "output" else "--" + option.replace("_", "-")


def option_named(name: str) -> str | None:
    return "output" if name == "-o" else options.canonical(name)


@dataclass
class Parsed:
    """The flags' values under their usual spellings, the words that belong to none, and what is wrong so far."""

    flags: dict[str, Any] = field(default_factory=dict)
    words: list[Any] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def options(self) -> dict[str, Any]:
        """Gives the run's options among the flags, validated. It refuses with every problem at once."""
        given = {option: value for name, value in self.flags.items() if (option := option_named(name))}
        return options.checked(given, flag, self.problems)


@dataclass(frozen=True)
class Parser:
    """What a door takes. `own` gives each of its own flags the name of its value, which is empty for a switch."""

    own: Mapping[str, str] = field(default_factory=dict)
    repeatable: Collection[str] = ()  # each of these gives a list
    takes_options: bool = True
    takes_words: bool = False

    @property
    def names(self) -> list[str]:
        of_a_run = (*options.Options.model_fields, *options.ALIASES) if self.takes_options else ()
        return list(dict.fromkeys([*self.own, *map(flag, of_a_run)]))

    def parse(self, written: Iterable[tokens.Written], variables: Variables = None) -> Parsed:
        parsed, seen = Parsed({name: [] for name in self.repeatable}), set()
        for each in written:
            name, expected = self._known(each.name)
            typed = each.words
            if self.takes_words:
                taken = 1 if expected or each.equals else 0
                parsed.words += [word_value(word, variables) for word in typed[taken:]]
                typed = typed[:taken]
            if not name:
                if each.name or typed:
                    parsed.problems.append(self._unknown(each))
            elif name in seen and name not in self.repeatable:
                parsed.problems.append(f"{name} is given twice. Keep one.")
            else:
                seen.add(name)
                try:
                    value = _value(name, expected, typed, variables)
                    parsed.flags[name] = [*parsed.flags[name], value] if name in self.repeatable else value
                except ValueError as error:
                    parsed.problems.append(f"{name} {error}.")
        return parsed

    def _known(self, name: str) -> tuple[str, str]:
        """Gives a flag's usual spelling and the name of its value. Both are empty if this door has no such flag."""
        if name in self.own:
            return name, self.own[name]
        if self.takes_options and (option := option_named(name)):
            return flag(option), options.value_name(option)
        return "", ""

    def _unknown(self, written: tokens.Written) -> str:
        if written.name:
            return options.unknown(written.name[:40], self.names)
        stray = written.words[0]
        hint = did_you_mean(stray.partition("=")[0], self.names) or " The script starts on the next line."
        return f"{stray:.40} is not a flag.{hint}"


def parse(line: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the options on a line that has nothing else. It refuses with every problem at once."""
    return Parser().parse(tokens.of_line(line), variables).options()


def word_value(word: Any, variables: Variables) -> Any:
    """Gives the value of a word that belongs to no flag, such as a run's name."""
    try:
        return _value("", "TEXT", [word], variables)
    except ValueError as error:
        raise Refused(f"The command {error}.") from None


def _value(name: str, expected: str, typed: list[Any], variables: Variables) -> Any:
    """Gives what the words after a flag stand for. Raises `ValueError` with the rest of a sentence."""
    if not expected:
        if typed:
            raise ValueError(f"takes no value (got {typed[0]:.40})")
        return True
    if not typed:
        raise ValueError(f"needs a value: {name} {expected}")
    if variables is None:
        return _json(typed[0], quoted=True) if expected == "JSON" else typed[0]
    if len(typed) > 1 and not (expected == "T" and len(typed) == 2):  # "30 s"
        raise ValueError(f"takes one value (got {' '.join(typed):.60}). Put quotes around text with spaces")
    word = " ".join(typed)
    if variable := tokens.variable_name(word):
        if variable not in variables:
            raise ValueError(f"names the variable {variable}, which is not defined. Run the cell that sets it")
        return variables[variable]
    text = tokens.unquoted(word)
    return _json(text, quoted=text != word) if expected == "JSON" else text


def _json(text: str, quoted: bool) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(f"is nested deeper than {MAX_DEPTH} levels. Flatten it") from None
    except ValueError as error:
        if quoted and not text.lstrip().startswith(("{", "[")):
            return text  # the quotes made it a JSON string
        try:
            return ast.literal_eval(text)  # a dict as Python spells it
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"is not valid JSON ({error}). For a notebook variable, write $name") from None
