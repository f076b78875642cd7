"""From JSON to a flow that can run, or to every reason why it cannot."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from pydantic import ValidationError

from workflow_magics.errors import Refused
from workflow_magics.flows import placeholders
from workflow_magics.flows.definition import arguments, coding, source
from workflow_magics.flows.definition.coding import Ignored
from workflow_magics.flows.definition.context import is_file, looks_like_a_path
from workflow_magics.flows.definition.problems import described, json_path
from workflow_magics.flows.definition.references import ROOTS, Links, strings
from workflow_magics.flows.schema import DEFAULT_MAX_NODES, Flow, Gate
from workflow_magics.spelling import counted, did_you_mean

MAX_PHASES = 1000
MAX_INLINE_PHASES = 100
MAX_INLINE_DEPTH = 5
_PROBLEMS_SHOWN = 50

# These mean something only in a coding host.
_HOST_FLOW_FIELDS = ("agentScope", "contextSharing", "idleTimeout", "incremental", "scriptCwd", "strictInterpolation")
_HOST_PHASE_FIELDS = ("cwd", "idleTimeout", "shareContext", "thinking")
_CODING_FIELDS = ("cwd", "thinking")  # of those, the ones that a phase on a coding agent keeps


class SavedFlow(NamedTuple):
    """A saved flow, ready to be loaded."""

    definition: Any
    args: dict[str, Any]
    origin: "Origin"


class Library(Protocol):
    """What a flow can name that is not in it. A layer above this one provides it."""

    def read(self, name: str, args: dict[str, Any]) -> SavedFlow | None:
        """Reads a saved flow, with its own args if none are given. `None` for another kind. Raises `Refused`."""

    async def invoke(self, name: str, args: Any, body: Callable[[], Awaitable[None]] | None) -> Any:
        """Does as `wf.invoke`, except that a `body` is run in place of the workflow's own."""

    def tools(self) -> dict[str, Any]:
        """Gives the notebook's functions and toolsets, by name."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a flow came from, which decides what it may do."""

    library: Library
    root: str = "$"
    inline_depth: int = 0
    generated: bool = False
    max_phases: int = MAX_PHASES

    def inline(self, root: str, phase: Mapping[str, Any]) -> "Origin":
        """Gives an inline def's origin. One filled in as the flow runs may be an answer, so it is a model's work."""
        most = phase.get("maxNodes", DEFAULT_MAX_NODES) if phase.get("type") == "expand" else None
        return replace(
            self,
            root=root,
            inline_depth=self.inline_depth + 1,
            generated=self.generated or is_filled_in(phase["def"]),
            max_phases=most if isinstance(most, int) else MAX_INLINE_PHASES,
        )


@dataclass(frozen=True, slots=True)
class Plan:
    flow: Flow
    definition: dict[str, Any]
    origin: Origin
    args: dict[str, Any]
    needs: dict[str, list[str]]
    tools: dict[str, Any]
    ignored: list[Ignored]


def load(definition: Any, args: Mapping[str, Any], origin: Origin) -> Plan:
    """Checks a flow and gives its plan. Raises `Refused`, naming every problem."""
    check = _Check()
    plan = check.flow(definition, args, origin)
    if problems := list(dict.fromkeys(check.problems)):
        lines = [f"The flow has {counted(len(problems), 'problem')}:", *problems[:_PROBLEMS_SHOWN]]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"… and {len(problems) - _PROBLEMS_SHOWN:,} more.")
        raise Refused("\n  ".join(lines))
    assert plan
    return plan


def is_filled_in(value: Any) -> bool:
    return isinstance(value, str) and any(path[0] in ROOTS for path in placeholders.paths(value))


def as_flow(inline: Any, name: str) -> Any:
    """Makes a whole flow of an inline def, which may be only the phases and needs no name."""
    inline = {"phases": inline} if isinstance(inline, list) else inline
    return {"name": name} | inline if isinstance(inline, dict) else inline


@dataclass(slots=True)
class _Check:
    problems: list[str] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)

    def flow(self, definition: Any, given: Mapping[str, Any], origin: Origin) -> Plan | None:
        root = origin.root
        if problem := _unworkable(definition, origin):
            self.problems.append(problem)
            return None
        phases = definition["phases"] if isinstance(definition.get("phases"), list) else []
        flow = self._shape(definition, origin)
        args = arguments.resolve(definition.get("args"), given, root, self.problems)
        objects = {json_path(root, "phases", n): phase for n, phase in enumerate(phases) if isinstance(phase, dict)}
        needs = Links(objects, args, root, self.problems).needs
        finals = [place for place, phase in objects.items() if phase.get("final") is True]
        self.problems += [f"{place}.final is true, as {finals[0]}.final is. Keep one." for place in finals[1:]]
        for place, phase in objects.items():
            if phase.get("as") in ROOTS:
                self.problems.append(f"{place}.as would hide {{{phase['as']}…}}. Choose another name.")
            if origin.generated:
                self.problems += [f"{place}.{why}, which a generated flow may not." for why in _reaching_out(phase)]
            if phase.get("type") in ("flow", "expand"):
                self._nested(phase, place, origin)
        if root == "$" and not any(map(_may_write_files, objects.values())):
            self.problems += [problem for place, phase in objects.items() for problem in _absent_files(phase, place)]
        tools = self._tools(objects, origin)
        if flow is None:
            return None
        return Plan(flow, definition, origin, args, needs, tools, list(self.ignored))

    def _tools(self, phases: dict[str, dict[str, Any]], origin: Origin) -> dict[str, Any]:
        """Finds the tools that phases name. A model's plan gets none, as a tool could do all that the plan may not."""
        known = {} if origin.generated else origin.library.tools()
        found = {}
        for place, phase in phases.items():
            for steps, name in strings(phase.get("tools")):
                if name in known:
                    found[name] = known[name]
                elif origin.generated or coding.is_built_in(name):
                    for_coding = bool(coding.needed_by(name)) and not origin.generated
                    self.ignored.append(Ignored(f"the tool {name:.60}", for_coding, phase.get("model")))
                else:
                    hint = did_you_mean(name[:80], known) or " Define a function of that name in the notebook."
                    self.problems.append(
                        f"{json_path(place, 'tools', *steps)} is {name!r:.60}, which is unknown.{hint}"
                    )
        return found

    def _shape(self, definition: dict[str, Any], origin: Origin) -> Flow | None:
        ours = self._without(_HOST_FLOW_FIELDS, definition)
        kept = () if origin.generated else _CODING_FIELDS
        if isinstance(ours.get("phases"), list):
            ours["phases"] = [self._without(_HOST_PHASE_FIELDS, phase, kept) for phase in ours["phases"]]
        try:
            return Flow.model_validate(ours)
        except ValidationError as error:
            self.problems += described(error, origin.root)
            return None

    def _without(self, names: tuple[str, ...], part: Any, kept: tuple[str, ...] = ()) -> Any:
        if not isinstance(part, dict):
            return part
        self.ignored += [Ignored(name, name in kept, part.get("model")) for name in part if name in names]
        ours = {name: value for name, value in part.items() if name not in names or name in kept}
        if isinstance(ours.get("branches"), list):
            ours["branches"] = [self._without(_HOST_PHASE_FIELDS, branch) for branch in ours["branches"]]
        return ours

    def _nested(self, phase: dict[str, Any], place: str, origin: Origin) -> None:
        """Checks whatever is known of a sub-flow now, before its parent has spent anything."""
        given = phase["with"] if isinstance(phase.get("with"), dict) else {}
        args = {name: arguments.NOT_YET_KNOWN if is_filled_in(value) else value for name, value in given.items()}
        name, inline, first = phase.get("use"), phase.get("def"), len(self.ignored)
        try:
            if isinstance(name, str) and not origin.generated:
                if saved := origin.library.read(name, args):
                    self.flow(saved.definition, saved.args, saved.origin)
            elif inline is not None and not is_filled_in(inline):
                self.flow(as_flow(source.read(inline), "inline"), args, origin.inline(f"{place}.def", phase))
        except Refused as refusal:
            self.problems.append(f"{place}.{'def' if name is None else 'use'} cannot be run. {refusal}")
        self.ignored[first:] = [each._replace(model=each.model or phase.get("model")) for each in self.ignored[first:]]


def _unworkable(definition: Any, origin: Origin) -> str | None:
    """Finds a problem that makes it pointless to look for others."""
    root = origin.root
    if not isinstance(definition, dict):
        return f"{root} must be an object, like {source.EXAMPLE}."
    if "id" in definition and "phases" not in definition:
        return f'{root} is a phase, and not a flow. Put it in {{"name": "…", "phases": […]}}.'
    if origin.inline_depth > MAX_INLINE_DEPTH:
        return f"{root} nests flows more than {MAX_INLINE_DEPTH} deep. Flatten it."
    phases = definition.get("phases")
    if isinstance(phases, list) and len(phases) > origin.max_phases:
        return f"{root}.phases has {len(phases):,} phases, and may have {origin.max_phases:,}. Use a map for the like."
    if phases == [] and not origin.generated:  # a planner may well find that there is nothing to do
        return f'{root}.phases is empty. Add one, like {{"id": "greet", "task": "Say hello"}}.'
    return None


def _may_write_files(phase: dict[str, Any]) -> bool:
    return phase.get("type") in ("script", "flow", "expand", "approval") or bool(phase.get("tools"))


def _absent_files(phase: dict[str, Any], place: str) -> Iterator[str]:
    for steps, entry in strings(phase.get("context")):
        if len(steps) == 1 and "when" not in phase and looks_like_a_path(entry) and not is_file(entry, confined=False):
            where = json_path(place, "context", *steps)
            yield f"{where} names the file {entry:.200}, which does not exist. Check its path from the working folder."


def _reaching_out(phase: dict[str, Any]) -> Iterator[str]:
    if phase.get("type") == "script":
        yield "type runs a command"
    if "use" in phase:
        yield "use runs a saved workflow"
    if "://" in str(phase.get("model")):
        yield "model runs a command"
    if isinstance(cache := phase.get("cache"), dict) and cache.get("fingerprint"):
        yield "cache.fingerprint reads files or the environment"
    for steps, entry in strings(phase.get("context")):
        if len(steps) == 1 and looks_like_a_path(entry):
            yield f"{json_path('context', *steps)} reads a file"


def waits(plan: Plan) -> dict[str, list[str]]:
    """Gives what each phase waits for: its dependencies, and any gate that may yet send one of them back.

    Otherwise timing would decide whether it read the rejected answer or the new one, and a rerun might not replay.
    """
    waiting = {name: list(needs) for name, needs in plan.needs.items()}
    for gate in plan.flow.phases:
        if isinstance(gate, Gate) and gate.on_block == "retry":
            redone, earlier = set(plan.needs[gate.id]), _reached_from(gate.id, waiting)
            for name, needs in plan.needs.items():
                if name not in earlier and not redone.isdisjoint(needs):
                    waiting[name].append(gate.id)
    return waiting


def _reached_from(start: str, links: dict[str, list[str]]) -> set[str]:
    reached, frontier = {start}, [start]
    while frontier:
        new = set(links[frontier.pop()]) - reached
        reached |= new
        frontier += new
    return reached
