"""One fresh child's work: requests, tool calls and one clarification, each checked before it is made."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from workflow_magics.json_data import to_json
from workflow_magics.providers.base import ChildFailed, Feedback, Turn
from workflow_magics.providers.contracts import TEXT, Contract, Mismatch
from workflow_magics.providers.tools import ToolCall, ToolResult
from workflow_magics.records import events
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request
from workflow_magics.runtime.scope import Halt
from workflow_magics.runtime.sender import Sender
from workflow_magics.spelling import counted

SUBMISSIONS = 2  # the first answer, and one after a clarification


@dataclass(slots=True)
class Answer:
    data: Any  # as recorded
    value: Any = None  # as the script gets it
    error: Exception | None = None

    @classmethod
    def under(cls, contract: Contract, data: Any) -> "Answer":
        """Raises `Mismatch`. A bug in a user's validator is the script's to hear of, and the answer is kept."""
        try:
            return cls(data, contract.value(data))
        except Mismatch:
            raise
        except Exception as error:
            return cls(data, error=error)

    def deliver(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Child:
    def __init__(self, execution: Execution, call: int, request: Request, sender: Sender) -> None:
        self._execution, self._call, self._request, self._sender = execution, call, request, sender
        self._turns = self._tool_calls = 0
        self.received: list[str] = []

    async def run(self) -> Answer:
        """Raises `ChildFailed`, `OutOfBudget` or `CannotStart`."""
        contract = self._request.brief.contract
        feedback: Feedback = None
        submissions = 0
        while True:
            turn = await self._send(feedback)
            if turn.truncated:
                limit = self._request.brief.max_output_tokens
                where = f"at {limit:,} tokens: raise --max-output-tokens" if limit else "at the model's own limit"
                raise ChildFailed("truncated", f"the answer was cut off {where}")
            if turn.tool_calls:
                feedback = [await self._dispatch(call) for call in turn.tool_calls]
                continue
            if not _as_text(turn.answer).strip():
                raise ChildFailed("empty", "the answer was blank")
            submissions += 1
            try:
                answer = Answer.under(contract, contract.read(turn.answer))
            except Mismatch as problem:
                if contract is TEXT or submissions == SUBMISSIONS:
                    raise ChildFailed("invalid-output", str(problem)) from None
                feedback = self._clarification(problem)
            else:
                self.received.pop()
                return answer

    def over_budget(self, axis: str, cause: str, what: str) -> ChildFailed:
        message = f"stopped by budget {axis}"
        self._execution.record(events.BudgetStop(t=self._execution.now(), axis=axis, message=message, call=self._call))
        return ChildFailed(cause, f"{message}: {what}")

    async def _send(self, feedback: Feedback) -> Turn:
        sender, limit = self._sender, self._request.limits.turns
        sender.check_running()
        if self._turns == limit:
            raise self.over_budget("turns", "turns", f"it needed more than {counted(limit, 'turn')}")
        self._turns += 1
        turn = await sender.send(feedback)
        if (text := _as_text(turn.answer)).strip():
            self.received.append(text)
        if sender.stopped or ((task := asyncio.current_task(self._execution.loop)) and task.cancelling()):
            raise Halt  # whatever comes back from a cancelled request is not trusted as an answer
        return turn

    async def _dispatch(self, call: ToolCall) -> ToolResult:
        execution, limit = self._execution, self._request.limits.tool_calls
        self._sender.check_running()
        self._sender.check_affordable()
        if self._tool_calls == limit:
            raise self.over_budget("toolCalls", "tool-calls", f"it needed more than {counted(limit, 'tool call')}")
        self._tool_calls += 1
        use = events.ToolUse(t=0, call=self._call, started=execution.now(), name=call.name, arguments=call.arguments)
        try:
            result, use.reads = await self._use(call)
            use.result, use.error = (None, result.content) if result.failed else (result.content, None)
        finally:
            use.t = execution.now()
            execution.record(use)
        return result

    async def _use(self, call: ToolCall) -> tuple[ToolResult, bool]:
        """The result, and whether the tool only reads."""
        if call.simulated:
            return ToolResult(call, "(simulated, not run)"), False
        for tool in self._request.brief.tools:
            if tool.offers(call.name):
                return await tool.run(call), tool.reads
        return ToolResult(call, f"There is no tool named {call.name}.", failed=True), False

    def _clarification(self, problem: Mismatch) -> str:
        execution = self._execution
        execution.record(
            events.Clarification(
                t=execution.now(), call=self._call, problem=str(problem), submissions_allowed=SUBMISSIONS
            )
        )
        return f"That was not accepted: {problem}. Answer again."


def _as_text(answer: Any) -> str:
    """Raises `NotJson` for a result that cannot come back at all."""
    if answer is None or isinstance(answer, str):
        return answer or ""
    return json.dumps(to_json(answer, "answer"), ensure_ascii=False)
