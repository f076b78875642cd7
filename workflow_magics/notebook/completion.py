"""Tab completion for the magics: flags, commands, saved workflows, the given names and the options of `agent()`."""

import re

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult, completion_matcher

from workflow_magics.api import commands, flags
from workflow_magics.api.cells import MAGICS, parser_of
from workflow_magics.api.sources import prompts, saved
from workflow_magics.notebook.magics import DEFAULTS, command_names
from workflow_magics.runtime.script.rewrite import GIVEN
from workflow_magics.runtime.specs.call_options import NAMES

_FLAGS_LINE = re.compile(rf"(?:\s*#.*\n)*\s*(?:%%({'|'.join(MAGICS)})|%workflow\s+(\w+))\s")
_WORKFLOW_CELL = re.compile(r"^\s*%%workflow(\s|$)", re.MULTILINE)
_INSIDE_AGENT = re.compile(r"(?:\bagent|\bwf\.map|\bwf\.chat|\.ask|\.fork)\((?:[^()]|\([^()]*\))*,\s*\w*$")
_SAVED_NAME = re.compile(r"""(\s*%workflow\s+run\s+|.*\binvoke\(["'])[\w.-]*""")


@completion_matcher(identifier="workflow_magics", api_version=2)  # type: ignore[untyped-decorator]
def workflow_matcher(context: CompletionContext) -> SimpleMatcherResult:
    typed = context.text_until_cursor
    word = re.split(r"[^\w.-]", typed)[-1]
    if (line := _FLAGS_LINE.match(typed)) and word.startswith("-"):
        return _only(_flags_of(line[1] or line[2]), word, "param")
    if _SAVED_NAME.fullmatch(typed):
        return _only(saved.names(), word, "path")
    if re.fullmatch(r"\s*%workflow\s+\w*", typed):
        return _only(command_names(), word, "keyword")
    names = []
    if _WORKFLOW_CELL.search(context.full_text) and not line:
        import workflow_magics

        names = [f"wf.{name}" for name in workflow_magics.__all__] if "." in word else sorted(GIVEN)
        if _INSIDE_AGENT.search(typed):
            names += [f"{name}=" for name in NAMES]
    return {"completions": [SimpleCompletion(name) for name in names if name.startswith(word)], "suppress": False}


def _flags_of(door: str) -> list[str]:
    if command := commands.COMMANDS.get(door):
        return command.parser.names
    parser = DEFAULTS if door == "defaults" else parser_of(door)
    refused = prompts.BUDGET_OPTIONS if door in prompts.MAGICS else frozenset()
    return [flag for flag in parser.names if flags.option_named(flag) not in refused]


def _only(choices: list[str], word: str, kind: str) -> SimpleMatcherResult:
    matches = [SimpleCompletion(choice, type=kind) for choice in choices if choice.startswith(word)]
    return {"completions": matches, "matched_fragment": word, "suppress": bool(matches)}
