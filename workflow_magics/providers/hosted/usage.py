"""What a hosted request may use at most, and what it did use."""

import copy
import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic_ai import messages
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from workflow_magics.budget.prices import SERVICE_FIELDS, Listing, in_batches, reported_cost, unpriced_service
from workflow_magics.budget.usage import Bound, Price, Usage
from workflow_magics.providers.base import Feedback, Prompt
from workflow_magics.providers.hosted.caching import READ_FACTOR, WRITE_FACTOR
from workflow_magics.providers.hosted.files import in_results
from workflow_magics.providers.http.extras import Extras
from workflow_magics.providers.http.wire import Wire
from workflow_magics.records.files import File

# No token is shorter than a byte. These allow, in tokens, for what a server adds to the bytes that we send.
CHAT_TEMPLATE = 256
TOOL_PROMPT = 1024  # a vendor's own instructions for tools or a schema
FILE_FRAMING = 256  # round each file, which from a tool may need a message of its own
FRAMING = 32  # round each message, tool and tool call

_TICK = Decimal("1e-10")  # xAI's unit of cost, in USD


@dataclass
class Billing:
    """How one model is priced, and what its replies in this run have shown that it does unasked."""

    tariff: Price | Listing | None
    services: list[dict[str, str]] = field(default_factory=list)  # an account may have a tier or region of its own
    unbounded: str | None = None
    batched: bool = False  # whether all its requests go in batches

    @functools.cached_property
    def batch_tariff(self) -> Price | Listing | None:
        return in_batches(self.tariff)


class UsageReader:
    """Bounds and reads the usage of one conversation's requests, each of which sends the earlier messages again."""

    def __init__(
        self, prompt: Prompt, tools: list[ToolDefinition], extra_body: Any, extras: Extras, billing: Billing
    ) -> None:
        self._extras, self._billing = extras, billing
        self.may_cache = False  # whether we may ask the vendor to
        self.most_for: Callable[[File], int | None] = lambda _: None  # the most tokens for a file
        self._uncounted = prompt.all_files  # the files that no reply's usage has covered yet
        self._most_output = extras.own_limit if prompt.max_output_tokens else None
        described = [[tool.name, tool.description, tool.parameters_json_schema] for tool in tools]
        if schema := prompt.contract.schema:
            described += [[schema], [schema]]  # some models get it in their instructions as well
        self._so_far = CHAT_TEMPLATE + (TOOL_PROMPT if described else 0)
        self._so_far += _most(
            prompt.system, *(each.content for each in prompt.history), prompt.text, extra_body, *described
        )

    def bound(self, feedback: Feedback) -> Bound:
        tokens, extras = self._input(feedback), self._extras
        tariff = self._billing.batch_tariff if self._billing.batched else self._billing.tariff
        price: Price | None
        unbounded_file = None
        for file in self._uncounted + in_results(feedback):
            if (most := self.most_for(file)) is None:
                unbounded_file = f"there is no documented limit to the tokens of a file of type {file.media_type}"
            tokens += (most or 0) + FILE_FRAMING
        if isinstance(tariff, Listing):
            services = [extras.service, *(extras.service | given for given in self._billing.services)]
            price, unpriced = tariff.ceiling(tokens, services), tariff.unlisted(extras.service)
        else:
            price, unpriced = tariff, tariff and unpriced_service(extras.service)
            if price and self.may_cache:
                price = price._replace(input=price.input * WRITE_FACTOR)
        why = extras.unbounded or self._billing.unbounded or unpriced or unbounded_file
        return Bound(None if why else tokens, self._most_output, price, extras.least_limit, extras.extra_output, why)

    def add(self, feedback: Feedback, response: messages.ModelResponse) -> None:
        """Counts a request and its response as part of what later requests send."""
        used = response.usage
        self._uncounted = [] if _counted(response) and used.input_tokens else self._uncounted + in_results(feedback)
        # The reply is split into tokens afresh when it is sent back, and its hidden reasoning may go with it.
        self._so_far = ((_counted(response) and used.input_tokens) or self._input(feedback)) + used.output_tokens
        self._so_far += _most(*map(_written, response.parts))

    def read(self, response: messages.ModelResponse, wire: Wire, sent: datetime) -> Usage | None:
        """Gives a response's usage and cost, or `None` if the server did not count. A reported cost is the bill."""
        used, batched = response.usage, (response.provider_details or {}).get("processing") == "batch"
        tariff = self._billing.batch_tariff if batched else self._billing.tariff
        cost = used.cost if used.cost is not None else cost_on(wire)
        if not _counted(response):
            return None if cost is None else Usage(cost=cost)
        read, written, plain = used.cache_read_tokens, used.cache_write_tokens, None
        if isinstance(tariff, Listing):
            service = self._service_given(wire.usage | (response.provider_details or {}))
            if cost is None:
                cost = tariff.cost(used, service, sent)
                plain = tariff.cost(_without_cache(used), service, sent) if read or written else None
        elif cost is None and tariff:
            cost = plain = tariff.of(used.input_tokens, used.output_tokens)
            if self.may_cache:  # the vendor's factors apply to whatever its price is
                cost += tariff.of(written, 0) * (WRITE_FACTOR - 1) - tariff.of(read, 0) * (1 - READ_FACTOR)
        saving = plain - cost if plain and cost is not None else Decimal(0)
        return Usage(used.input_tokens, used.output_tokens, read, written, cost, saving)

    def check(self, usage: Usage | None, wire: Wire, feedback: Feedback, limit: int | None) -> None:
        """Gives the model no more worst cases in this run if a request has passed its own."""
        sent = (usage and usage.input_tokens) or 0
        received, cost = (usage and usage.output_tokens) or 0, cost_on(wire)
        if limit and received > limit + self._extras.extra_output + FRAMING:
            self._billing.unbounded = f"it was billed {received:,} output tokens under a limit of {limit:,}"
        elif (self._uncounted or in_results(feedback)) and sent > (self.bound(feedback).input_tokens or sent):
            self._billing.unbounded = f"it was billed {sent:,} input tokens, which is more than its files should take"
        elif cost and cost > self.bound(feedback).worst(limit).usd:
            self._billing.unbounded = f"it reported a cost of ${cost:f}, which is more than its price allows"

    def _service_given(self, reported: Mapping[str, Any]) -> dict[str, str]:
        """Gives the service that the reply names, which may not be the one that was asked for."""
        asked = self._extras.service
        given = {name: reported[name] for name in SERVICE_FIELDS if isinstance(reported.get(name), str)}
        unasked = {name: value for name, value in given.items() if asked.get(name, "auto") == "auto"}
        if unasked and unasked not in self._billing.services:
            self._billing.services.append(unasked)
        return asked | given

    def _input(self, feedback: Feedback) -> int:
        if feedback is None or isinstance(feedback, str):
            return self._so_far + _most(feedback)
        return self._so_far + _most(*([each.call.id, each.call.name, each.content] for each in feedback))


def cost_on(wire: Wire) -> Decimal | None:
    """Gives the cost in USD that a server reported, as OpenRouter, Perplexity, DeepInfra, xAI or LiteLLM does."""
    usage = wire.usage
    stated = usage.get("cost", usage.get("estimated_cost", wire.headers.get("x-litellm-response-cost")))
    if (cost := reported_cost(stated.get("total_cost") if isinstance(stated, dict) else stated)) is None:
        ticks = reported_cost(usage.get("cost_in_usd_ticks"))
        return ticks and ticks * _TICK
    if usage.get("is_byok") and isinstance(details := usage.get("cost_details"), dict):
        # With the user's own upstream key, OpenRouter's cost is only its fee.
        return cost + (reported_cost(details.get("upstream_inference_cost")) or 0)
    return cost


def _without_cache(used: RequestUsage) -> RequestUsage:
    plain = copy.copy(used)
    plain.cache_read_tokens = plain.cache_write_tokens = plain.cache_write_1h_tokens = plain.cache_audio_read_tokens = 0
    return plain


def _counted(response: messages.ModelResponse) -> bool:
    used = response.usage
    return bool(used.input_tokens or used.output_tokens) and not used.unmeasured_requests


def _written(part: messages.ModelResponsePart) -> Any:
    if isinstance(part, messages.BaseToolCallPart):
        return [part.tool_call_id, part.tool_name, part.args]
    return getattr(part, "content", None)


def _most(*parts: Any) -> int:
    texts = (part if isinstance(part, str) else json.dumps(part, default=str) for part in parts if part)
    return sum(len(text.encode(errors="surrogatepass")) + FRAMING for text in texts)
