"""The turn loop, which drives a child through requests, tool calls and one clarification."""

import functools

from workflow_magics.budget.usage import Bound
from workflow_magics.providers.base import Feedback
from workflow_magics.providers.contracts import TEXT, Answer, Mismatch
from workflow_magics.providers.failures import ChildFailed
from workflow_magics.providers.tools import ToolCall, ToolResult
from workflow_magics.records import events
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.children.child import Child
from workflow_magics.runtime.children.spec import CallSpec

SUBMISSIONS = 2  # the first answer, and one after a clarification


class TurnLoop:
    """The `Driver` for a provider that makes single requests."""

    def __init__(self, branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> None:
        self._branch, self._spec, self._queued = branch, spec, queued

    async def prepare(self) -> Bound:
        provider, prompt, queued = self._spec.provider, self._spec.prompt, self._queued
        await provider.prepare()
        if not (provider.simulated or self._branch.run.state.start.dry_run):  # a simulation starts no tool's server
            for tool in prompt.tools:
                await tool.open()
        self._conversation = provider.open(prompt, queued.sample, queued.earlier_failures + queued.attempt - 1)
        self._first_bound = self._conversation.bound(None)
        return self._first_bound

    async def run(self, child: Child) -> Answer:
        prompt, submissions = self._spec.prompt, 0
        feedback: Feedback = None
        while True:
            bound = self._first_bound if feedback is None else self._conversation.bound(feedback)
            turn = await child.request(
                bound, functools.partial(self._conversation.send, feedback, prompt.max_output_tokens)
            )
            if turn.truncated:
                limit = prompt.max_output_tokens
                where = f"at {limit:,} tokens: raise --max-output-tokens" if limit else "at the model's own limit"
                raise ChildFailed("truncated", f"the answer was cut off {where}")
            if turn.tool_calls:
                feedback = [await self._call_tool(child, call) for call in turn.tool_calls]
                continue
            if turn.is_blank:
                raise ChildFailed("empty", "the answer was blank")
            submissions += 1
            try:
                return Answer.under(prompt.contract, prompt.contract.read(turn.answer))
            except Mismatch as mismatch:
                if prompt.contract is TEXT or submissions == SUBMISSIONS:
                    raise ChildFailed("invalid-output", str(mismatch)) from None
                self._branch.run.record(
                    events.Clarification(call=self._queued.call, problem=str(mismatch), submissions_allowed=SUBMISSIONS)
                )
                feedback = f"That was not accepted: {mismatch}. Answer again."

    async def _call_tool(self, child: Child, call: ToolCall) -> ToolResult:
        child.count_tool_call()
        run = self._branch.run
        use = events.ToolUse(call=self._queued.call, started=run.now(), name=call.name, arguments=call.arguments)
        try:
            if call.simulated:
                result = ToolResult(call, "(simulated, not run)")
            elif tool := next((tool for tool in self._spec.prompt.tools if tool.offers(call.name)), None):
                result, use.reads = await tool.run(call), tool.reads
                result.content = self._branch.shared.keys.redact(result.content)  # a key is not meant for the model
            else:
                result = ToolResult(call, f"There is no tool named {call.name}.", failed=True)
            use.result, use.error = (None, result.content) if result.failed else (result.content, None)
        finally:
            run.record(use)
        return result
