"""What is asked through HTTP, and what is answered. The server and every client share these."""

import pydantic

# For each protocol, a model that has a price, and that curator can count tokens for.
MODELS = {"chat": "gpt-4o-mini", "responses": "gpt-4o-mini", "messages": "claude-haiku-4-5"}
SHAPES = ("text", "schema", "tools")
# Anthropic requires an output limit. Under a large one its client must stream, which is other work.
MESSAGES_LIMIT = 500

ANSWER = '{"team": "billing", "urgency": 2}'
TOOL_RESULT = "nothing known"


class Label(pydantic.BaseModel):
    team: str
    urgency: int


async def look_up(topic: str) -> str:
    """Looks a topic up."""
    return TOOL_RESULT
