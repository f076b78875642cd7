import functools

import anthropic
import openai
from pydantic import BaseModel


class Verdict(BaseModel):
    score: int


# These write out what they send back, so that their requests do not change with the clients' own types.


async def chat(stream, prompt, endpoint):
    said = [{"role": "user", "content": prompt}]
    async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        while True:
            reply = await client.chat.completions.create(model=endpoint.model, messages=said, stream=stream)
            parts = [each.choices[0].delta async for each in reply] if stream else [reply.choices[0].message]
            if not (calls := [call for part in parts for call in part.tool_calls or ()]):
                return "".join(part.content or "" for part in parts)
            for call in calls:
                function = {"name": call.function.name, "arguments": call.function.arguments}
                said += [
                    {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]},
                    {"role": "tool", "tool_call_id": call.id, "content": "done"},
                ]


async def responses(stream, prompt, endpoint):
    said = [{"role": "user", "content": prompt}]
    async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        while True:
            reply = await client.responses.create(model=endpoint.model, input=said, stream=stream)
            reply = [event async for event in reply][-1].response if stream else reply
            if not (calls := [item for item in reply.output if item.type == "function_call"]):
                return reply.output_text
            for call in calls:
                said += [
                    {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments},
                    {"type": "function_call_output", "call_id": call.call_id, "output": "done"},
                ]


async def messages(stream, prompt, endpoint):
    said = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
    async with anthropic.AsyncAnthropic(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
        while True:
            request = {"model": endpoint.model, "max_tokens": 8000, "messages": said}
            if stream:
                async with client.messages.stream(**request) as events:
                    reply = await events.get_final_message()
            else:
                reply = await client.messages.create(**request)
            if not (calls := [block for block in reply.content if block.type == "tool_use"]):
                return reply.content[-1].text
            uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.input} for call in calls]
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": "done"} for call in calls]
            said += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]


calls = []
for loop, model in [(chat, "openai-chat:loopback"), (responses, "openai:loopback"), (messages, "anthropic:loopback")]:
    whole, streamed = (wf.Metered(functools.partial(loop, stream), model) for stream in (False, True))
    calls += [
        agent("tools", model=whole),
        agent("tools", model=streamed),
        agent("clarify", model=whole, schema=Verdict, system="Be brief", settings={"top_p": 0.5}),
    ]
return await parallel(calls)
