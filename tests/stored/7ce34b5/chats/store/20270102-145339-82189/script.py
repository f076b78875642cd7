EXAMPLES = [
    {"role": "system", "content": "Sort tickets"},
    {"role": "user", "content": "I was charged twice, 潮"},
    {"role": "assistant", "content": "billing"},
]
SCORED = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


def echo(prompt):
    return prompt


async def talk(model):
    chat = wf.chat(model=model, system="Be patient")
    await chat.ask("What is this?", files="red.png")
    await chat.fork().ask("Say it again")
    await chat.ask("schema", schema=SCORED)
    return [message["content"] for message in chat.messages]


async def go_on():
    chat = wf.chat(history=EXAMPLES)
    await chat.ask("Score it", schema=SCORED)
    return await parallel(chat.fork().ask("Why?") for _ in range(2))


shown = [{"role": "user", "content": "Look", "files": ["red.png"]}, {"role": "assistant", "content": "Red"}]
return await parallel(
    [
        *map(talk, ["openai-chat:loopback", "openai:loopback", "anthropic:loopback"]),
        go_on(),
        agent("It crashes", history=EXAMPLES, model=echo),
        agent("And now?", history=shown, model="anthropic:loopback"),
        wf.map(["It crashes", "My invoice"], "{text}", history=EXAMPLES, choice=["billing", "bugs"]),
    ]
)
