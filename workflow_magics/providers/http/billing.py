"""What a hosted request may cost at most, and what it did cost."""

import copy
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic_ai.usage import RequestUsage

from workflow_magics.budget.prices import SERVICE_FIELDS, Listing, in_batches, reported_cost, unpriced_service
from workflow_magics.budget.usage import Bound, Price, Usage
from workflow_magics.providers.http.dialects import EMBEDDINGS
from workflow_magics.providers.http.dialects.base import Dialect
from workflow_magics.providers.http.dialects.shapes import Json, as_object, is_count
from workflow_magics.providers.http.extras import OPENAI_12H_FACTOR, WRITE_FACTOR, Extras

# No token is shorter than a byte. These allow, in tokens, for what a server adds to the bytes that we send.
CHAT_TEMPLATE = 256
TOOL_PROMPT = 1024  # a vendor's own instructions for tools or a schema
FRAMING = 32  # round each message, tool and tool call
UNSIZED_FILE = "it sends a file, whose tokens its size does not bound"

_READ_FACTOR = Decimal("0.1")  # what Anthropic and OpenAI bill at most for a cached token, times the price of input
_TICK = Decimal("1e-10")  # xAI's unit of cost, in USD


@dataclass(slots=True)
class Terms:
    """What is known of a request before it is sent."""

    most_input: int  # tokens
    extras: Extras
    unbounded: str | None = None  # why `most_input` does not hold
    unsized: str | None = None  # why it does not hold for a file, which then only the context window bounds
    counted: int = 0  # the part of `most_input` that the server has counted
    has_files: bool = False  # so that `most_input` rests on what a vendor says of them
    may_cache: bool = False  # whether we ask the vendor to
    by_agent: bool = False  # whether an agent that holds its own loop makes it, and is given the reply
    passed_on: bool = False  # whether that agent is given it as it comes
    dialect: Dialect | None = None  # if an agent chose it, and not the model

    @property
    def write_factor(self) -> Decimal | None:
        return self.extras.write_factor or (WRITE_FACTOR if self.may_cache else None)

    @classmethod
    def of_embeddings(cls, texts: Sequence[str]) -> "Terms":
        no_output = Extras({}, None, least_limit=0, extra_output=0, own_limit=0)
        return cls(most_tokens_of(*texts), no_output, dialect=EMBEDDINGS)


@dataclass
class Billing:
    """How one model is priced, and what its replies in this run have shown that it does unasked."""

    tariff: Price | Listing | None
    batched: bool = False  # whether all its requests go in batches
    _services: list[dict[str, str]] = field(default_factory=list)  # an account may have a tier or region of its own
    _unbounded: str | None = None
    _files_overran: str | None = None

    def bound(self, terms: Terms, window: int | None, *, lowest_limit: int = 0, limit_counts: bool = False) -> Bound:
        """Gives the most that a request could use, whatever the output limit. `window` is the model's context's."""
        extras, tariff = terms.extras, self._batch_tariff if self.batched else self.tariff
        unsized = terms.unsized or (self._files_overran if terms.has_files else None)
        longest = window if window and unsized else min(terms.most_input, window or terms.most_input)
        price: Price | None
        if isinstance(tariff, Listing):
            services = [extras.service, *(extras.service | given for given in self._services)]
            price, unpriced = tariff.ceiling(longest, services), tariff.unlisted(extras.service)
            if terms.write_factor == OPENAI_12H_FACTOR:  # the table has only the rate of a shorter write
                price = price._replace(input=price.input * OPENAI_12H_FACTOR / WRITE_FACTOR)
        else:
            price, unpriced = tariff, tariff and unpriced_service(extras.service)
            if price and (factor := terms.write_factor):
                price = price._replace(input=price.input * factor)
        why = extras.unbounded or self._unbounded or unpriced or terms.unbounded or (None if window else unsized)
        return Bound(
            None if why else terms.most_input,
            extras.own_limit,
            price,
            least_limit=min(extras.least_limit, extras.own_limit or extras.least_limit),
            extra_output=extras.extra_output,
            unbounded=why,
            window=window,
            unsized=bool(unsized and not why),
            counted=terms.counted,
            lowest_limit=lowest_limit,
            limit_counts=limit_counts,
            passed_on=terms.passed_on,
        )

    def bill(
        self, terms: Terms, used: RequestUsage | None, reported: Json, sent: datetime, *, batched: bool
    ) -> Usage | None:
        """Gives a reply's usage and cost, or `None` if the server did not count. A `reported` cost is the bill."""
        tariff = self._batch_tariff if batched else self.tariff
        if terms.extras.other_model:
            tariff = None
        cost = used.cost if used and used.cost is not None else _stated_cost(reported)
        if used is None:
            return None if cost is None else Usage(cost=cost)
        read, written, plain = used.cache_read_tokens, used.cache_write_tokens, None
        if isinstance(tariff, Listing):
            service = self._service_given(terms.extras.service, reported)
            if cost is None:
                cost = tariff.cost(used, service, sent)
                plain = tariff.cost(_without_cache(used), service, sent) if read or written else None
                if cost and (longer := _written_for_12_hours(terms, written, reported)):
                    of_input = tariff.cost(RequestUsage(input_tokens=used.input_tokens), service, sent) or 0
                    cost += of_input * longer * (OPENAI_12H_FACTOR - WRITE_FACTOR) / used.input_tokens
        elif cost is None and tariff:
            cost = plain = tariff.of(used.input_tokens, used.output_tokens)
            if factor := terms.write_factor:  # the vendor's factors apply to whatever its price is
                cost += tariff.of(written, 0) * (factor - 1) - tariff.of(read, 0) * (1 - _READ_FACTOR)
        saving = plain - cost if plain and cost is not None else Decimal(0)
        unasked = 0 if terms.may_cache or terms.extras.asks_to_cache else written
        return Usage(used.input_tokens, used.output_tokens, read, written, cost, saving, unasked)

    def check(
        self, terms: Terms, limit: int | None, usage: Usage, reported: Json, window: int | None, replies: int
    ) -> None:
        """Gives the model no more worst cases in this run if the `replies` of one turn have passed theirs."""
        sent, received, cost = usage.input_tokens or 0, usage.output_tokens or 0, _stated_cost(reported)
        if limit and received > limit + terms.extras.extra_output + FRAMING:
            overran = f"it was billed {received:,} output tokens under a limit of {limit:,}"
            self._unbounded = overran if replies == 1 else f"it made {replies} requests where one was admitted"
        elif terms.has_files and not terms.unsized and sent > terms.most_input:
            self._files_overran = f"it was billed {sent:,} input tokens, which is more than its files should take"
        elif cost and cost > self.bound(terms, window).worst(limit).usd:
            self._unbounded = f"it reported a cost of ${cost:f}, which is more than its price allows"

    @functools.cached_property
    def _batch_tariff(self) -> Price | Listing | None:
        return in_batches(self.tariff)

    def _service_given(self, asked: dict[str, str], reported: Mapping[str, Any]) -> dict[str, str]:
        """Gives the service that the reply names, which may not be the one that was asked for."""
        given = {name: reported[name] for name in SERVICE_FIELDS if isinstance(reported.get(name), str)}
        unasked = {name: value for name, value in given.items() if asked.get(name, "auto") == "auto"}
        if unasked and unasked not in self._services:
            self._services.append(unasked)
        return asked | given


def most_tokens_of(*parts: Any) -> int:
    """Gives the most tokens that these parts of a request can take. Each is text or JSON data."""
    texts = (part if isinstance(part, str) else json.dumps(part, default=str) for part in parts if part)
    return sum(len(text.encode(errors="surrogatepass")) + FRAMING for text in texts)


def most_input(*parts: Any, described: list[Any]) -> int:
    """Gives the most tokens of a first request with these parts, and these `described` tools and schemas."""
    return CHAT_TEMPLATE + (TOOL_PROMPT if described else 0) + most_tokens_of(*parts, *described)


def _stated_cost(usage: Json) -> Decimal | None:
    """Gives the cost in USD that a server reported, as OpenRouter, Perplexity, DeepInfra, xAI or LiteLLM does."""
    stated = usage.get("cost", usage.get("estimated_cost"))
    if (cost := reported_cost(stated.get("total_cost") if isinstance(stated, dict) else stated)) is None:
        ticks = reported_cost(usage.get("cost_in_usd_ticks"))
        return ticks and ticks * _TICK
    if usage.get("is_byok") and isinstance(details := usage.get("cost_details"), dict):
        # With the user's own upstream key, OpenRouter's cost is only its fee.
        return cost + (reported_cost(details.get("upstream_inference_cost")) or 0)
    return cost


def _written_for_12_hours(terms: Terms, written: int, reported: Json) -> int:
    """Gives the tokens that OpenAI cached for 12 hours: as the reply says, or else as the request asked."""
    details = as_object(as_object(reported.get("input_tokens_details")).get("cache_write_tokens_details"))
    if is_count(counted := details.get("ttl_12h_tokens")):
        return min(written, int(counted or 0))
    return written if terms.write_factor == OPENAI_12H_FACTOR else 0


def _without_cache(used: RequestUsage) -> RequestUsage:
    plain = copy.copy(used)
    plain.cache_read_tokens = plain.cache_write_tokens = plain.cache_write_1h_tokens = plain.cache_audio_read_tokens = 0
    return plain
