"""Script text, or an async function, as something that a run can execute."""

import ast
import contextlib
import importlib
import inspect
import linecache
import re
import textwrap
import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.identity import digest, function_name
from workflow_magics.identity.annotations import signature_of
from workflow_magics.runtime.script.names import assigned_after, assigned_on, needed_names
from workflow_magics.runtime.script.rewrite import DISPLAYED, RETURNED, rewrite
from workflow_magics.runtime.script.tracebacks import NameFile

_META_HINT = "A meta block does not belong in the script: pass it with --meta."


async def _here(code: Callable[[], Any]) -> Any:
    return code()


async def _nothing() -> None:
    return


@dataclass
class Script:
    """A workflow ready to run. `main` gives what it returned, and `displayed` is then its trailing expression."""

    text: str
    main: Callable[[], Any]
    name_file: NameFile = str
    awaits: bool = True  # or else it is run by `call`
    displayed: Any = None
    needs: Callable[[], list[str]] = list  # the names that it reads and does not define
    unassigned: Sequence[str] = ()  # the targets of the assignment that it was stopped in, and old values of later ones
    call: Callable[[Callable[[], Any]], Awaitable[Any]] = _here  # runs code that has no `await`
    finish: Callable[[], Awaitable[None]] = _nothing  # waits for what the script has left under way

    async def run(self) -> Any:
        result = self.main() if inspect.iscoroutinefunction(self.main) else await self.call(self.main)
        result = await result if inspect.isawaitable(result) else result
        await self.finish()
        return result


class Dialect:
    """How script text is read: here, as plain Python. A notebook's own adds magics and names cells in tracebacks.

    `heading` stands for the lines above the script, so that line numbers are those of its cell or its `file`.
    """

    flags = 0

    def __init__(self, heading: str = "", file: Path | None = None) -> None:
        self.heading, self.file = heading, file

    def as_python(self, text: str) -> str:
        return text

    def cache(self, python: str) -> str:
        """Keeps these lines for tracebacks and `inspect`, safe from edits to the file. Gives their file name."""
        filename = f"<{self.file.name if self.file else 'script'} {digest(python)[:8]}>"
        linecache.cache[filename] = (len(python), None, [f"{line}\n" for line in python.split("\n")], filename)
        return filename

    def transform(self, module: ast.Module) -> ast.Module:
        return module

    def name_file(self, filename: str) -> str:
        return filename


def dedented(text: str) -> str:
    """Dedents the text, but only if its code starts indented: dedenting also empties blank lines inside prompts."""
    code = (line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    return textwrap.dedent(text) if next(code, "")[:1].isspace() else text


def from_function(function: Callable[[], Awaitable[Any]], dialect: Dialect) -> Script:
    try:
        signature_of(function).bind()
    except (TypeError, ValueError):
        raise Refused(
            "A workflow is script text, a flow dict, a Path or an async function of no arguments "
            f"(got {function!r:.60})."
        ) from None
    text = f"# {function_name(function)}(), whose source is not available\n"
    with contextlib.suppress(OSError, TypeError):
        text = inspect.getsource(function)
    return Script(text, function, dialect.name_file, inspect.iscoroutinefunction(function))


def from_text(text: str, namespace: dict[str, Any], dialect: Dialect) -> Script:
    """Compiles script text into a `Script` that runs as module-level code in `namespace`."""
    code, assigned, python = _compile(text, dialect)
    awaits = bool(code.co_flags & inspect.CO_COROUTINE)

    async def main() -> Any:
        # A given name that the script assigns is an ordinary variable, which starts out as the given value.
        package = importlib.import_module("workflow_magics")
        given = {name: package if name == "wf" else getattr(package, name) for name in assigned}
        before = {name: namespace[name] for name in assigned if name in namespace}
        namespace.update(given, **{RETURNED: None})
        try:
            if awaits:
                await eval(code, namespace)
            else:
                await script.call(lambda: eval(code, namespace))
            return (namespace.get(RETURNED) or (None,))[0]
        except BaseException as error:
            for frame, line in traceback.walk_tb(error.__traceback__):
                if frame.f_code is code and line:
                    stale = [name for name in assigned_after(python, line) if name in namespace]
                    script.unassigned = [*assigned_on(python, line), *stale]
            raise
        finally:
            namespace.pop(RETURNED, None)
            script.displayed = namespace.pop(DISPLAYED, None)
            for name in assigned:
                if name != "wf" and namespace.get(name) is given[name]:  # it never got as far as assigning
                    del namespace[name]
                    if name in before:
                        namespace[name] = before[name]

    script = Script(text, main, dialect.name_file, awaits, needs=lambda: needed_names(python))
    return script


def _compile(text: str, dialect: Dialect) -> tuple[CodeType, frozenset[str], str]:
    python = dialect.heading + dialect.as_python(dedented(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))))
    filename, lines = dialect.cache(python), python.split("\n")
    flags = dialect.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        module = compile(python, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        if not module.body:
            raise Refused('The workflow script is empty. Try: return await agent("Say hello")')
        if block := next(filter(_is_meta_block, module.body), None):
            raise Refused(f"workflow script does not parse: line {block.lineno}. {_META_HINT}")
        last = module.body[-1]
        silenced = lines[last.end_lineno - 1].encode()[last.end_col_offset :].lstrip().startswith(b";")
        module, assigned = rewrite(dialect.transform(module), display_last=not silenced)
        return compile(module, filename, "exec", flags, dont_inherit=True), assigned, python
    except SyntaxError as error:
        line = lines[error.lineno - 1].strip() if error.lineno and error.lineno <= len(lines) else ""
        hint = f"\n{_META_HINT}" if re.match(r"(export\s+)?const\s+meta\b", line) else ""
        if type(dialect) is Dialect and line.startswith(("%", "!")):
            hint = "\nMagics and shell escapes work only in IPython. Write that line in Python."
        place = f" on line {error.lineno}\n    {line:.200}" if line else ""
        raise Refused(f"workflow script does not parse: {error.msg}{place}{hint}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Refused(f"workflow script does not parse: {error or 'it is nested too deeply'}") from None


def _is_meta_block(statement: ast.stmt) -> bool:
    match statement:
        case (
            ast.Assign(targets=[ast.Name(id="meta")], value=ast.Dict(keys=keys))
            | ast.AnnAssign(target=ast.Name(id="meta"), value=ast.Dict(keys=keys))
        ):
            names = {key.value if isinstance(key, ast.Constant) else None for key in keys}
            return {"name"} <= names <= {"name", "description", "phases"}
    return False
