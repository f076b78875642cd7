"""What went wrong with a hosted request, in our terms: who must act, and whether it may have been billed."""

import re
from collections.abc import Mapping

from pydantic_ai import exceptions, messages

from workflow_magics.budget.usage import Usage
from workflow_magics.providers.failures import CannotStart, ChildFailed, LimitRefused, Throttled, Unavailable
from workflow_magics.records.keys import Keys

MOST_DETAIL = 1000  # characters. A proxy may answer with a whole web page

_THROTTLING = (429, 503, 529)
_GAVE_UP_WAITING = (408, 502, 504, 524)  # the model behind the gateway may have gone on to finish
_INVALID = (400, 413, 422)
_ABOUT_THE_LIMIT = re.compile(r"token|length|limit|too (large|long|big|high)|n_predict", re.IGNORECASE)
_UNFINISHED = ("incomplete", "in_progress", "queued", "pause_turn", "abort")
_FAULTS = {
    exceptions.ModelAuthenticationError: "the key was rejected. Check it, or name another with --api-key-env",
    exceptions.ModelQuotaExceededError: "the account's quota or credit is spent. Add to it, or use another model",
    exceptions.ModelNotFoundError: "the model was not found. Check --model and --base-url",
}
_FAULTY_STATUSES = {401: exceptions.ModelAuthenticationError, 404: exceptions.ModelNotFoundError}


def translated(error: Exception, url: str | None, keys: Keys) -> ChildFailed | CannotStart:
    detail = _fit(_told(error), keys)
    status, in_stream = getattr(error, "status_code", 0), getattr(error, "in_stream", False)
    for kind, advice in _FAULTS.items():
        if isinstance(error, kind) or _FAULTY_STATUSES.get(status) is kind:
            return CannotStart(f"{advice} ({detail})")
    if status in _THROTTLING and not in_stream:  # a stream that began may be billed
        return Throttled(detail, getattr(error, "retry_after", None))
    if status in _INVALID and not in_stream and _ABOUT_THE_LIMIT.search(detail):
        return LimitRefused(detail)
    if status:
        failure = Unavailable if status >= 500 else ChildFailed
        return failure("provider-error", detail, billed=in_stream or status in _GAVE_UP_WAITING)
    if _refused_unsent(error):
        return CannotStart(detail)
    if isinstance(error, exceptions.ModelConnectionError):
        detail = _fit(f"{detail} ({url})", keys) if error.phase == "connect" else detail
        return Unavailable("transport", detail, billed=error.phase not in ("pool", "connect"))
    if isinstance(error, exceptions.ModelEmptyResponseError):
        return ChildFailed("empty", detail)
    return ChildFailed("provider-error", f"the reply could not be used: {detail}")


def check_finished(response: messages.ModelResponse, usage: Usage | None, keys: Keys) -> None:
    """Raises `ChildFailed` if the reply was blocked or is unfinished, since pydantic-ai hands over whatever came."""
    details = response.provider_details or {}
    reason = details.get("finish_reason")
    if response.finish_reason in ("content_filter", "error"):
        why = details.get("refusal") or reason or response.finish_reason
        raise ChildFailed("provider-error", _fit(f"the provider ended the reply: {why}", keys), usage)
    if reason in _UNFINISHED or response.state == "suspended":
        raise ChildFailed("provider-error", f"the provider left the reply unfinished: {reason}", usage)
    if response.state != "complete" and not response.finish_reason:
        raise Unavailable("transport", "the reply broke off")  # and the usage so far is not its bill


def _refused_unsent(error: Exception) -> bool:
    rejected = isinstance(error, exceptions.ModelRequestRejectedError) and error.body is None and not error.in_stream
    return rejected or isinstance(error, exceptions.UserError)


def _told(error: Exception) -> str:
    """Describes an error, in the server's own words where it sent any."""
    if isinstance(error, exceptions.ModelHTTPError):
        guess = error.suggested_model_id and f"Did you mean {error.suggested_model_id}?"
        return " ".join(filter(None, [f"HTTP {error.status_code}:", _message(error.body), guess, error.hint]))
    if isinstance(error, exceptions.ModelInvalidResponseError):  # whose text may quote a key cut in two
        return _message(error.body) or "it was blank"
    return str(error) if isinstance(error, exceptions.AgentRunError | exceptions.UserError) else repr(error)


def _message(body: object) -> str:
    if not isinstance(body, Mapping):
        return "" if body is None else str(body)
    inner = body.get("error") or body.get("message")
    return _message(inner) if inner else str({name: value for name, value in body.items() if value is not None})


def _fit(text: str, keys: Keys) -> str:
    """Removes keys from the text and then shortens it. In the other order, a key cut in two would not be found."""
    text = keys.without(text)
    return text if len(text) <= MOST_DETAIL else f"{text[:MOST_DETAIL]}…"
