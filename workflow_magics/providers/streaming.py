"""What a provider tells the run while a request is still under way."""

from collections.abc import Callable
from contextvars import ContextVar

from workflow_magics.budget.usage import Usage

# Set around a request that should be streamed. It takes each new piece of text, which is only for show.
LISTENER: ContextVar[Callable[[str], None] | None] = ContextVar("stream listener", default=None)

# Is called with each sign that a request's reply is on its way, whether or not there is any text to show.
HEARD: ContextVar[Callable[[], None]] = ContextVar("heard", default=lambda: None)

# Is told what a turn has cost once a user's own model has had a reply, in case it sends again and the turn is lost.
# The flag says whether another of its requests has no reply, as when it asks twice and takes the quicker.
PAID: ContextVar[Callable[[Usage, bool], None]] = ContextVar("paid", default=lambda *_: None)
