import openai
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

SERVER = "http://127.0.0.1:28151"


class Verdict(BaseModel):
    score: int


def refine(prompt, endpoint):
    with openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        for step in ("Draft", "Rewrite"):
            messages = [{"role": "user", "content": f"{step}: {prompt}"}]
            prompt = client.chat.completions.create(model=endpoint.model, messages=messages).choices[0].message.content
        return prompt


judge = Agent(
    "anthropic:loopback",
    name="judge",
    instructions="Score it",
    system_prompt="You are fair",
    output_type=Verdict,
    model_settings={"max_tokens": 200},
    retries=2,
)


@judge.instructions
def scale() -> str:
    return "From one to ten"


@judge.system_prompt
def manner(context: RunContext) -> str:
    return "You are brief"


@judge.tool
def add(context: RunContext, left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


@judge.tool_plain
async def double(number: int) -> int:
    """Double a number."""
    return 2 * number


@judge.output_validator
def in_range(verdict: Verdict) -> Verdict:
    if not 1 <= verdict.score <= 10:
        raise ModelRetry("From one to ten")
    return verdict


at_openai = OpenAIProvider(base_url=f"{SERVER}/v1", api_key="made-up")
at_anthropic = AnthropicProvider(base_url=SERVER, api_key="made-up")
chat = OpenAIChatModel("own", provider=at_openai, settings={"seed": 1})
responses = OpenAIResponsesModel("own", provider=at_openai)
messages = AnthropicModel("own", provider=at_anthropic, settings={"stop_sequences": ["END"]})
tuned = wf.Model("tuned", base_url=f"{SERVER}/v1", price="3/15", rpm=6000, settings={"temperature": 0, "top_p": 0.9})
history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]

verdict = await agent("clarify", model=judge)
answers = await parallel(
    [
        agent("On the run's model", model=wf.Metered(refine), history=history),
        agent("On a wf.Model", model=wf.Metered(refine, tuned)),
        agent("On sim", model=wf.Metered(refine, "sim")),
        agent("On the run's model", model=Agent(instructions="Be brief"), system="Be kind", files="red.png"),
        agent("choice", model=Agent(responses), choice=["yes", "no"]),
        agent("Tuned", model=tuned),
        agent("Tuned", model=tuned, settings={"temperature": 1}),
        agent("Tuned", model=wf.Model(chat, settings={"top_p": 0.5})),
        *(agent("An object", model=model) for model in (chat, responses, messages, FallbackModel(chat, messages))),
    ]
)
await at_openai.client.close()
await at_anthropic.client.close()
return [verdict.score, answers]
