from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


class Verdict(BaseModel):
    score: int


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


def every_way(model):
    return parallel(
        [
            agent("text", model=model),
            agent("text", model=model, system="Be brief", settings={"seed": 7, "extra_body": {"mood": "calm"}}),
            agent("schema", model=model, schema=Verdict),
            agent("choice", model=model, choice=["yes", "no"]),
            agent("tool add", model=model, tools=[add]),
            agent("throttled", model=model),
        ]
    )


own = OpenAIChatModel("own", provider=OpenAIProvider(api_key="made-up"), settings={"seed": 1})
models = [None, "openai-chat:loopback", "anthropic:claude-haiku-5-5", own]
answers = [await every_way(model) for model in models]
await own.client.close()
return answers
