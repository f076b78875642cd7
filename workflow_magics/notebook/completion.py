"""Tab completion inside a `%%workflow` cell: its flags, the given names, and the options of `agent()`."""

import re

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult, completion_matcher

from workflow_magics.api.flags import all_flags
from workflow_magics.runtime.call_options import NAMES
from workflow_magics.runtime.rewrite import GIVEN

_FLAGS_LINE = re.compile(r"\s*(%%workflow|%workflow\s+defaults)\s")
_WORKFLOW_CELL = re.compile(r"^\s*%%workflow(\s|$)", re.MULTILINE)
_INSIDE_AGENT = re.compile(r"\bagent\((?:[^()]|\([^()]*\))*,\s*\w*$")


@completion_matcher(identifier="workflow_magics", api_version=2)  # type: ignore[untyped-decorator]
def workflow_matcher(context: CompletionContext) -> SimpleMatcherResult:
    typed = context.text_until_cursor
    word = re.split(r"[^\w.-]", typed)[-1]
    if _FLAGS_LINE.match(typed) and word.startswith("-"):
        matches = [SimpleCompletion(flag, type="param") for flag in all_flags() if flag.startswith(word)]
        return {"completions": matches, "matched_fragment": word, "suppress": bool(matches)}
    names = []
    if re.fullmatch(r"\s*%workflow\s+\w*", typed):
        names = ["defaults"]
    elif _WORKFLOW_CELL.search(context.full_text) and not _FLAGS_LINE.match(typed):
        import workflow_magics

        names = [f"wf.{name}" for name in workflow_magics.__all__] if "." in word else sorted(GIVEN)
        if _INSIDE_AGENT.search(typed):
            names += [f"{name}=" for name in NAMES]
    return {"completions": [SimpleCompletion(name) for name in names if name.startswith(word)], "suppress": False}
