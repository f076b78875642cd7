"""Agents as people write them on the vendors' own clients, for `wf.Metered`. Each loops until no tool is asked for."""

from decimal import Decimal

import anthropic
import openai

import workflow_magics as wf
from tests.support.server import Say

PRICE = (10, 50)
PARAMETERS = {"type": "object", "properties": {"word": {"type": "string"}}}
looked_up = []  # the arguments of each tool call that was really run


def look_up(arguments):
    looked_up.append(arguments)
    return "found"


def chat(stream):
    async def agent(prompt, endpoint):
        messages = [{"role": "user", "content": prompt}]
        tools = [{"type": "function", "function": {"name": "look_up", "parameters": PARAMETERS}}]
        async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
            while True:
                request = {"model": endpoint.model, "messages": messages, "tools": tools}
                if stream:
                    chunks = await client.chat.completions.create(**request, stream=True)
                    deltas = [chunk.choices[0].delta async for chunk in chunks]
                else:
                    deltas = [(await client.chat.completions.create(**request)).choices[0].message]
                if not (calls := [call for delta in deltas for call in delta.tool_calls or ()]):
                    return "".join(delta.content or "" for delta in deltas)
                messages.append({"role": "assistant", "tool_calls": [call.model_dump() for call in calls]})
                for call in calls:
                    messages.append(
                        {"role": "tool", "tool_call_id": call.id, "content": look_up(call.function.arguments)}
                    )

    return agent


def responses(stream):
    async def agent(prompt, endpoint):
        items, tools = [{"role": "user", "content": prompt}], [{"type": "function", "name": "look_up"}]
        async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
            while True:
                reply = await client.responses.create(model=endpoint.model, input=items, tools=tools, stream=stream)
                reply = [event async for event in reply][-1].response if stream else reply
                if not (calls := [item for item in reply.output if item.type == "function_call"]):
                    return reply.output_text
                for call in calls:
                    result = {
                        "type": "function_call_output",
                        "call_id": call.call_id,
                        "output": look_up(call.arguments),
                    }
                    items += [call.model_dump(), result]

    return agent


def messages(stream):
    async def agent(prompt, endpoint):
        said = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
        tools = [{"name": "look_up", "input_schema": PARAMETERS}]
        async with anthropic.AsyncAnthropic(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
            while True:
                request = {"model": endpoint.model, "max_tokens": 8000, "messages": said, "tools": tools}
                if stream:
                    async with client.messages.stream(**request) as events:
                        reply = await events.get_final_message()
                else:
                    reply = await client.messages.create(**request)
                if not (calls := [block for block in reply.content if block.type == "tool_use"]):
                    return reply.content[-1].text
                results = [{"type": "tool_result", "tool_use_id": c.id, "content": look_up(c.input)} for c in calls]
                said += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]

    return agent


EVERY_KIND = {
    f"{make.__name__}{'-streamed' * stream}": make(stream)
    for make in (chat, responses, messages)
    for stream in (False, True)
}


def after_tools(rounds, answer="done", usage=(500, 100)):
    """What a server says to ask for one tool a turn, and then answer. At `PRICE` each request costs a cent."""

    def respond(request):
        if len(request.told) > rounds:
            return Say(answer, usage=usage)
        return Say(tools=[("look_up", {"word": f"w{len(request.told)}"})], usage=usage)

    return respond


def bill(server):
    return Decimal(server.input_tokens * PRICE[0] + server.output_tokens * PRICE[1]) / 10**6


async def run_on(server, function, script="return await agent('Go')", model="m", **options):
    looked_up.clear()
    return await wf.run(
        script, **{"model": wf.Metered(function, model), "base_url": server.url, "price": PRICE} | options
    )
