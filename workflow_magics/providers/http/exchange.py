"""One request to a model's server. `agent()`, the gateway, a pydantic-ai `Agent` and a batch line all use this."""

import contextlib
import copy
import json
from collections.abc import AsyncIterator, Callable, Container, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.usage import RequestUsage

from workflow_magics.answers.reasoning import joined, part_reasoning
from workflow_magics.budget.characters import surely_exceeds
from workflow_magics.budget.output_limit import reached
from workflow_magics.budget.usage import Bound, Usage
from workflow_magics.failures import (
    AskAnotherWay,
    BrokeOff,
    ChildFailed,
    InputDropped,
    Throttled,
    Unavailable,
    too_long,
)
from workflow_magics.providers.base import Turn
from workflow_magics.providers.http import errors, rate_limits, sse
from workflow_magics.providers.http.billing import FRAMING, Terms
from workflow_magics.providers.http.dialects import CHAT, EMBEDDINGS, MESSAGES
from workflow_magics.providers.http.dialects.base import Dialect, Reading, error_in
from workflow_magics.providers.http.dialects.shapes import Json, as_object, parsed
from workflow_magics.providers.http.endings import Ending, ending_of
from workflow_magics.providers.http.extras import lowered
from workflow_magics.providers.http.host import Host
from workflow_magics.providers.http.input_size import texts_in, was_dropped
from workflow_magics.providers.http.senders import Arriving, Request, Sender
from workflow_magics.providers.http.tokens import tokens_used
from workflow_magics.providers.streaming import LISTENER

# Takes an event as it came, and the objects in it. It says whether an agent now has some of the reply.
PassOn = Callable[[bytes, list[Json]], bool]

# Anthropic asks that a longer reply be streamed, since networks drop a connection that is idle for ten minutes.
_MOST_UNSTREAMED = 21_333
_ADD_V1 = ("anthropic", "google", "groq")  # whose clients add a version to the address themselves
_IMPOSSIBLE = -9999.0  # OpenAI's logprob for a token that cannot come. JSON has no infinity


class Exchange:
    """Bounds a request, spells its output limit, sends it, reads its reply, judges how that ended, and bills it.

    `send` or `receive` fills it, and `settle` gives the turn. A request that is made again gets a new one.
    """

    def __init__(self, host: Host, terms: Terms, our_limit: int | None = None) -> None:
        self.host, self.terms, own = host, terms, terms.extras.own_limit
        self._lowest_limit = terms.dialect.lowest_limit if terms.dialect else host.lowest_limit
        self._window = None if terms.dialect is EMBEDDINGS else host.window  # there, each text has one to itself
        our_limit = our_limit and max(our_limit, self._lowest_limit)
        self.limit = min(our_limit, own) if our_limit and own else our_limit or own
        self._limit_is_ours = self.limit != own
        self._sent_at = datetime.now(UTC)
        self._added_stream = self._sent_max_tokens = self.has_ended = False
        self.reasoning_details: list[Any] = []  # to send back, one for each earlier reply that called tools
        self._body: Json = {}
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.content = b""  # of a reply that was not a stream
        self.reply: Json = {}  # whole, or as much as a stream has brought
        self.reading: Reading | None = None
        self.answered = False  # whether that reading is of a whole reply, and not of an error
        self._counts: list[tuple[RequestUsage | None, Json]] = []  # each reply's tokens, and its usage as reported
        self._siblings: list[Exchange] = []
        self._in_batch = False  # and so at the batch price
        self._passed_on = False  # whether an agent has some of the reply, so that it cannot be asked for again

    @property
    def bound(self) -> Bound:
        host = self.host
        return host.billing.bound(
            self.terms, self._window, lowest_limit=self._lowest_limit, limit_counts=host.counts_limit
        )

    @property
    def used(self) -> RequestUsage | None:
        """The tokens of all its replies, if the server counted."""
        counted = [used for used, _ in self._counts if used]
        return sum(counted[1:], counted[0]) if counted else None

    @property
    def paid(self) -> Usage | None:
        """What all its replies so far were billed, if the server said."""
        return Usage.total(bills) if any(bills := self._bills()) else None

    # Sending

    def sibling(self) -> "Exchange":
        """Gives an exchange for a request that is made beside this one's. It adds to the same bill."""
        other = copy.copy(self)
        other._siblings = []
        self._siblings.append(other)
        return other

    async def send(self, sender: Sender, dialect: Dialect, request: Request, pass_on: PassOn | None = None) -> None:
        """Makes the request and reads its reply. Raises pydantic-ai's errors, for `settle` to classify.

        `pass_on` is given each event of a stream as it comes. Its caller decides whether to stream; otherwise we do.
        """
        body, host = request.body or {}, self.host
        self._check_fits(body)
        self._body = body
        if dialect is CHAT and any(self.reasoning_details):
            body = CHAT.with_reasoning_details(body, self.reasoning_details)
        if self.limit:
            body = body | lowered(body, self.limit)
            body = dialect.with_limit(body, self.limit, host.members[0], renamed=host.refuses_max_tokens)
            self._sent_max_tokens = dialect.has_old_limit_name(body)
        if not pass_on and not body.get("stream") and self._should_stream(dialect):
            body, self._added_stream = body | {"stream": True}, True
        if dialect is CHAT and body.get("stream"):
            body = body | {"stream_options": as_object(body.get("stream_options")) | {"include_usage": True}}
        self.reading, self.reply, self.content = None, {}, b""  # a user's own Model may send more than once
        self.answered = self.has_ended = False
        try:
            async with sender.sending(request._replace(body=body)) as reply:
                self.status, self.headers = reply.status, reply.headers
                await self._read(dialect, reply, pass_on)
        except exceptions.ModelConnectionError:
            if not self.has_ended:  # or else the answer is whole, and was paid for
                raise
        if not 200 <= self.status < 300:
            said = self.reply or self.content.decode(errors="replace")
            raise exceptions.ModelHTTPError(self.status, self.host.model.model_name, said, headers=self.headers)
        self.receive(dialect, self.reply, is_whole=self.has_ended)

    def _check_fits(self, body: Json) -> None:
        window = self.host.window
        may_not_fit = window and self.terms.most_input > window and not body.get("context_management")
        if window and may_not_fit and surely_exceeds(texts_in(body), window):
            raise too_long(window)

    def _should_stream(self, dialect: Dialect) -> bool:
        is_long = dialect is MESSAGES and (self.limit or 0) > _MOST_UNSTREAMED
        return self.host.streams and dialect is not EMBEDDINGS and bool(is_long or LISTENER.get())

    # Reading

    async def _read(self, dialect: Dialect, reply: Arriving, pass_on: PassOn | None) -> None:
        succeeded = 200 <= reply.status < 300
        if succeeded and sse.CONTENT_TYPE in reply.headers.get("content-type", ""):
            await self._join(dialect, reply.chunks(), pass_on)
            return
        content = await reply.read()
        if succeeded and content.startswith((b"data:", b"event:")):  # a stream under another type
            await self._join(dialect, sse.at_once(content), pass_on)
        else:
            self.content, self.reply, self.has_ended = content, parsed(content, dialect.number) or {}, True

    async def _join(self, dialect: Dialect, chunks: AsyncIterator[bytes], pass_on: PassOn | None) -> None:
        show = LISTENER.get()
        async with contextlib.aclosing(sse.split(chunks)) as stream:
            async for content in stream:
                try:
                    events, done = sse.read(content)
                except (ValueError, RecursionError):  # to go on would leave a hole in the answer
                    raise exceptions.ModelConnectionError("", "a part of the reply is not JSON") from None
                for event in events:
                    if show and (text := dialect.shown(event)):
                        show(text)
                    self.has_ended |= dialect.join(self.reply, event)
                    if error := error_in(event):
                        self.reply["error"] = error
                self.has_ended |= done and dialect is CHAT
                if pass_on:
                    self._passed_on = pass_on(content, events)
                if error_in(self.reply):
                    return

    def bill_as_a_batch_line(self) -> None:
        self._in_batch = True

    def take_reading(self, reading: Reading, used: RequestUsage | None) -> None:
        """Goes by the reply as a pydantic-ai model gave it, and by its count if it `used` more than we saw."""
        self.reading = reading
        if used:
            self._counts = [(used, reading.usage)]
        elif not any(each.answered for each in (self, *self._siblings)):
            self._counts.append((None, reading.usage))

    def receive(self, dialect: Dialect, reply: Json, *, is_whole: bool = True) -> None:
        """Reads a reply that came with HTTP 200. Raises if it is an error, or no reply."""
        self.reply, self.reading = reply, (reading := dialect.read(reply))
        if cost := self.headers.get("x-litellm-response-cost"):
            reading.usage.setdefault("estimated_cost", cost)
        began = self._passed_on or any(value for name, value in reading.usage.items() if name.endswith("_tokens"))
        if not is_whole:
            reading.usage = {}  # what was used so far is not its bill
        self._counts.append((tokens_used(dialect, reading, self.host.members[0]), reading.usage))
        if reading.error:
            raise errors.error_inside(reading.error, self.headers, began=began)
        if not is_whole:
            raise exceptions.ModelConnectionError("", "the reply broke off")
        if not isinstance(reply.get(dialect.content), list):
            raise exceptions.ModelInvalidResponseError("", "", body=self.content.decode(errors="replace"))
        self.answered = True

    # Settling

    def settle(self, error: Exception | None = None, answer_tools: Container[str] = ()) -> Turn:
        """Gives the turn, or raises what the request's `error` or its ending means. `answer_tools` carry the answer."""
        bills, reading = self._bills(), self.reading
        usage, last = (Usage.total(bills), bills[-1]) if any(bills) else (None, None)
        if usage:
            self.host.billing.check(self.terms, self.limit, usage, self._counts[-1][1], self._window, len(bills))
        if error:
            return self._failed(error, usage)
        assert reading
        if usage and last and was_dropped(self._body, last.input_tokens or 0, self.host.window):
            advice = "Send less at a time, or give the server a larger context window"
            raise InputDropped(f"the server read only {last.input_tokens:,} tokens of the input. {advice}", usage)
        text = part_reasoning(reading.text)
        answers = dict.fromkeys(call.arguments for call in reading.calls if call.name in answer_tools)
        calls = [call for call in reading.calls if call.name not in answer_tools]
        turn = Turn("\n".join(answers) or text.answer, usage, calls)  # the contract will not pick one of two answers
        turn.reasoning, turn.logprobs = joined(reading.reasoning, text.reasoning), self._logprobs(reading)
        turn.answered_by, turn.allowances = reading.model, rate_limits.allowances(self.headers)
        used_the_limit = bool(self.limit and last and (last.output_tokens or 0) >= self.limit)
        ending = ending_of(reading, used_the_limit=used_the_limit, is_blank=turn.is_blank and not calls)
        if ending is Ending.CUT_OFF or (ending is Ending.FINISHED and text.unclosed and not reading.calls):
            return self._cut_off(turn, last)
        if ending is Ending.OFF_SCHEMA and not self.terms.by_agent:
            turn.answer, turn.tool_calls, turn.off_schema = None, (), True
        elif ending is not Ending.FINISHED:
            detail = errors.fit(f"{ending.value}: {reading.refusal or reading.reason}", self.host.keys)
            if not self.terms.by_agent:
                raise ChildFailed("provider-error", detail, usage)
            turn.unfinished = ChildFailed("provider-error", detail)
        return turn

    def _bills(self) -> list[Usage | None]:
        """Gives the bill of each of its replies, whether or not the last request got one."""
        billing = self.host.billing
        return [billing.bill(self.terms, *count, self._sent_at, batched=self._in_batch) for count in self._counts]

    def _cut_off(self, turn: Turn, last: Usage | None) -> Turn:
        """Marks a turn to be asked for again, or fails the child if that is too late. `last` is its last reply's.

        An agent is given a reply that any other limit cut off, as it would be with no cap.
        """
        by_our_limit = self._limit_is_ours and reached(self.limit or 0, last)
        if by_our_limit and self._passed_on:
            advice = f"a reply that it streamed was cut off at {self.limit:,} tokens: raise --max-output-tokens"
            raise ChildFailed("truncated", advice, turn.usage)
        if by_our_limit or not self.terms.by_agent:
            turn.truncated = True
        elif not self._reached_its_own_limit(last):  # which it chose, and so may take as the end
            or_ours = ", or by --max-output-tokens" if self._limit_is_ours else ""
            turn.unfinished = ChildFailed("truncated", f"its last reply was cut off by the model's own limits{or_ours}")
        return turn

    def _reached_its_own_limit(self, usage: Usage | None) -> bool:
        if self._limit_is_ours or not self.limit:
            return False
        return usage is None or usage.output_tokens is None or usage.output_tokens + FRAMING >= self.limit

    def _failed(self, error: Exception, usage: Usage | None) -> Turn:
        """Raises the failure that an error means, unless it is the server's way to say that the reply was cut off."""
        host = self.host
        detail = errors.described(error, host.keys)
        if self._passed_on:
            raise BrokeOff("transport", detail, usage) from None
        if errors.says_cut_off(error) and (self._limit_is_ours or not self.terms.by_agent):
            return Turn("", usage, truncated=True)
        if self._added_stream and errors.says_stream_is_refused(error):
            host.streams = False
            raise AskAnotherWay(detail) from None
        if self._sent_max_tokens and errors.says_limit_is_renamed(error):
            host.refuses_max_tokens = True
            raise AskAnotherWay(detail) from None
        failure = errors.translated(error, host.model.base_url, host.keys, is_root=host.members[0].system in _ADD_V1)
        if isinstance(failure, Throttled) and self.reading and (self.reading.text or self.reading.calls):
            # Half an answer is paid for, so it is not asked for again and again.
            failure = Unavailable("provider-error", detail, billed=True)
        if isinstance(failure, ChildFailed):
            failure.usage = usage
            failure.billed |= bool(usage and any(usage.charge))  # an error may come with a bill
        raise failure from None

    def _logprobs(self, reading: Reading) -> Any:
        """Gives them as plain JSON data, unless their tokens would spell a key."""
        if not reading.logprobs or self.host.keys.without(reading.text) != reading.text:
            return None
        return json.loads(json.dumps(reading.logprobs), parse_constant=lambda _: _IMPOSSIBLE)
