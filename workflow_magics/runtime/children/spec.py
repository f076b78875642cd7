"""What an `agent()` call asks for, once the run's defaults are filled in."""

import functools
import re
import reprlib
from dataclasses import dataclass
from typing import Any

from workflow_magics.budget.axes import Budget, Raise, output_limit
from workflow_magics.errors import Refused
from workflow_magics.fingerprint import digest
from workflow_magics.providers.base import Prompt, Provider
from workflow_magics.providers.contracts import contract_for
from workflow_magics.providers.failures import CannotStart
from workflow_magics.providers.tools import Tool
from workflow_magics.records import events
from workflow_magics.runtime import call_options
from workflow_magics.runtime.branches.context import CallContext, call_context
from workflow_magics.runtime.call_options import CallOptions
from workflow_magics.runtime.lifecycle.active_run import ActiveRun

_NEVER_AWAITED = re.compile(r"<coroutine object (agent|parallel|pipeline) at 0x\w+>")


@dataclass(slots=True)
class CallSpec:
    """A resolved call. `digest` is what replay matches on: labels, limits and API keys are not in it."""

    digest: str
    setup: str
    provider: Provider
    prompt: Prompt
    options: CallOptions
    limits: Budget
    raised_limits: list[Raise]
    context: CallContext
    fitted: bool  # whether each request gets an output limit of its own
    several_turns: bool  # whether it has tools


def resolve(run: ActiveRun, text: Any, options: dict[str, Any]) -> CallSpec:
    """Checks a call and fills in its defaults.

    Raises `Refused` with the rest of a sentence that begins "agent()", or `CannotStart`.
    """
    if not isinstance(text, str) or not text.strip():
        raise Refused(f"requires a non-empty prompt string (got {reprlib.repr(text)}).")
    if forgotten := _NEVER_AWAITED.search(text):
        raise Refused(f"was given a prompt that holds {forgotten[0]}. Put `await` before that {forgotten[1]}(…).")
    parsed = call_options.parse(options)
    around, contract = call_context(), contract_for(parsed.shape, parsed.choice)
    tools = _tools(around, parsed) if parsed.tools else ()
    provider = around.providers.get(parsed.model, parsed.provider)
    around.providers.keys.add_headers(parsed.settings.get("extra_headers"))
    capped = bool(around.budget.max_usd or around.budget.max_tokens) and "max_output_tokens" not in provider.lacks
    prompt = Prompt(
        str.__str__(text),
        contract,
        parsed.system or None,
        tools,
        parsed.settings,
        parsed.max_output_tokens or output_limit(around.providers.max_output_tokens, capped=capped),
    )
    if lacking := [name for name in provider.lacks if getattr(prompt, name)]:
        named = " or ".join(sorted(lacking))
        raise CannotStart(f"{provider.name} cannot honour {named}. Drop that, or use another model")
    limits, raised = around.budget.overridden(parsed.own_limits)
    setup = _setup(run, provider, prompt)
    fitted = capped and not (parsed.max_output_tokens or around.providers.max_output_tokens)
    request = digest(setup, prompt.text, parsed.key)
    return CallSpec(request, setup, provider, prompt, parsed, limits, raised, around, fitted, bool(tools))


def _tools(around: CallContext, options: CallOptions) -> tuple[Tool, ...]:
    tools = tuple(around.providers.tool(function) for function in options.tools)
    if len({tool.name for tool in tools}) < len(tools):
        raise Refused(f"tools need different names (got {', '.join(tool.name for tool in tools)}).")
    return tools


@functools.lru_cache(maxsize=64)
def _plain_setup(model: str, system: str | None, contract: str) -> str:
    return digest(model, system, contract, {}, {})[:16]


def _setup(run: ActiveRun, provider: Provider, prompt: Prompt) -> str:
    shared, tools, settings = (provider.identity, prompt.system, prompt.contract.digest), {}, {}
    if prompt.tools or prompt.settings:
        tools = {tool.name: tool.digest for tool in prompt.tools}
        settings = {name: value for name, value in prompt.settings.items() if name != "extra_headers"}  # may hold a key
    setup = digest(*shared, tools, settings)[:16] if tools or settings else _plain_setup(*shared)
    if setup not in run.state.setups:
        run.record(
            events.Setup(
                id=setup,
                model=provider.name,
                model_digest=provider.identity,
                simulated=provider.simulated,
                system=prompt.system,
                contract=prompt.contract.record,
                tools=tools,
                settings=settings,
            )
        )
    return setup
