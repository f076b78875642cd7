"""The `workflow-magics` command. It is headless: it never waits for an answer from anybody."""

import asyncio
import contextlib
import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from workflow_magics.api import commands, console, flags, launch, outputs, reference
from workflow_magics.api.cells import Cell
from workflow_magics.api.flags import tokens
from workflow_magics.api.handle import Run
from workflow_magics.api.sources import plans, saved
from workflow_magics.errors import Refused, refuse_all
from workflow_magics.runtime.interrupts import draining_when_terminated, wait_in_foreground
from workflow_magics.runtime.lifecycle.active_run import Stage
from workflow_magics.runtime.primitives.approvals import HEADLESS
from workflow_magics.spelling import did_you_mean
from workflow_magics.views import render, templating, text
from workflow_magics.views.run import summary

PROGRAM = "workflow-magics"
EXIT_CODES = {"completed": 0, "error": 1, "refused": 2, "blocked": 3, "cancelled": 130}

_HELP = ("-h", "--help")
_FOR_CELLS = ("output", "background", "no_raise")
_RUN_USAGE = "run FILE [FLAGS]"
_RUN_HELP = f"""usage: {PROGRAM} {_RUN_USAGE}

FILE is a script (.py), a cell's text (.ipy), a flow (.json), the name of a saved workflow, or an
invocation: JSON with scriptPath, input and budget. FLAGS replace those in the file.

The result goes to stdout, text as it is and anything else as JSON. All else goes to stderr.
With --json, stdout gets the run's result.json instead, however the run ended.

Exit codes: {", ".join(f"{code} {meaning}" for meaning, code in EXIT_CODES.items())}.
T is milliseconds, or a time like 30s or 10m. Write 0.50 or '$0.50': a shell reads a bare $0 itself.
"""


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a character, as Windows' does in a pipe
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except Refused as refusal:
        print(f"{PROGRAM}: {text.printable(str(refusal))}", file=sys.stderr)
        return EXIT_CODES["refused"]
    except KeyboardInterrupt:
        return EXIT_CODES["cancelled"]
    except BrokenPipeError:  # as after `| head`. Python would complain again when it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_CODES["error"]
    return code


def _dispatch(words: list[str]) -> int:
    match words:
        case []:
            raise Refused(f"give a command.\n\n{_help()}")
        case ["help", name]:
            return _dispatch([name, "--help"])
        case ["-h" | "--help" | "help", *_]:
            print(_help())
        case ["--version"]:
            print(PROGRAM, metadata.version(PROGRAM))
        case ["run", *rest] if any(word in _HELP for word in rest):
            print(_RUN_HELP, reference.as_text(without=(*_FOR_CELLS, "confirm", "no_operator")), sep="\n")
        case ["run", *rest]:
            return _run(rest)
        case [name, *rest] if name in commands.COMMANDS:
            print(commands.execute(name, rest, door=PROGRAM).text)
        case [name, *_]:
            hint = (
                f" Did you mean run {name}?" if Path(name).suffix else did_you_mean(name, ["run", *commands.COMMANDS])
            )
            raise Refused(f"{name} is not a command.{hint} {PROGRAM} --help lists them.")
    return 0


def _help() -> str:
    rows = [(_RUN_USAGE, "Run a script, a flow or a saved workflow")]
    rows += [(command.usage, command.summary) for command in commands.COMMANDS.values()]
    listed = "\n".join(f"  {usage}\n      {purpose}" for usage, purpose in rows)
    return f"usage: {PROGRAM} COMMAND\n\n{listed}\n\n{PROGRAM} COMMAND --help says more."


def _run(words: list[str]) -> int:
    parsed = flags.Parser({"--json": ""}, takes_words=True).parse(tokens.of_shell(words))
    given, files = parsed.options(), parsed.words
    refuse_all(
        [f"{flags.flag(option)} is for notebook cells. Leave it out." for option in _FOR_CELLS if option in given]
    )
    if len(files) != 1:
        got = f" (got {', '.join(files):.200})" if files else ""
        raise Refused(f"run takes one file{got}: {PROGRAM} {_RUN_USAGE}")
    path = Path(files[0]).expanduser()
    by_name = saved.is_name(files[0]) and path.suffix in ("", *saved.SUFFIXES) and not path.is_file()
    cell = saved.find(files[0]) if by_name else Cell.from_file(path)
    with _as_a_program(cell.file or path), _printing_to_stderr():
        plan = plans.of_cell(cell, {"__name__": "__main__", "__file__": str(cell.file)}, given)
        plans.check_names(plan)
        run = asyncio.run(_settled(plan))
    _conclude(run, plan.options.quiet)
    if "--json" in parsed.flags:
        _write(outputs.result(run))
    elif run.value is not None:
        result = run.value if isinstance(run.value, str) else json.dumps(run.value, indent=2, ensure_ascii=False)
        _write(text.printable(result) if sys.stdout.isatty() else result)
    return EXIT_CODES[run.status]


@contextlib.contextmanager
def _as_a_program(file: Path) -> Iterator[None]:
    """Lets the file import what lies beside it, as a program does, and what is here, as its notebook did."""
    before = list(sys.path)
    sys.path[:0] = [str(file.absolute().parent), str(Path.cwd())]
    try:
        yield
    finally:
        sys.path[:] = before


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Sends whatever the script or its processes print to stderr, since stdout is for the result alone."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


async def _settled(plan: plans.Plan) -> Run:
    templating.load()
    run, control = await launch.launch(plan, HEADLESS)
    if not plan.options.quiet:
        console.ProgressLog(control)

    def say_why_it_waits() -> None:
        if control.stage is Stage.DRAINING and not plan.options.quiet:
            print("ending: waiting for the replies that are already paid for. Ctrl-C drops them", file=sys.stderr)

    with draining_when_terminated(control, say_why_it_waits):
        await wait_in_foreground(control)
    return run


def _conclude(run: Run, quiet: bool) -> None:
    """Says how the run ended. Even a quiet run says why it did not complete, or that it got no answer."""
    state = run.state
    if state.end and state.end.traceback and run.status == "error":
        print(text.block(state.end.traceback, 8000), file=sys.stderr)
    if not quiet or run.status != "completed" or summary.warning(state):
        print(render.plain(state, run.elapsed), file=sys.stderr)


def _write(result: str) -> None:
    """Writes the result in UTF-8 whatever the locale, which must not cost an answer."""
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{result.removesuffix(chr(10))}\n".encode(errors="backslashreplace"))
