"""When requests may go to a provider: within its rate limits, and fewer while it throttles or is down."""
