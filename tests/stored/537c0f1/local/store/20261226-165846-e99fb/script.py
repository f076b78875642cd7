import functools
from dataclasses import dataclass

from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel


def plain(prompt):
    return prompt.upper()


async def priced(prompt) -> wf.Reply:
    return wf.Reply(prompt.title(), input_tokens=3, output_tokens=4, cost=0.0001)


def ending_with(mark, times=2):
    return lambda prompt: prompt + mark * times


def decorated(function):
    @functools.wraps(function)
    def wrapper(prompt):
        return function(prompt).strip()

    return wrapper


@decorated
def padded(prompt):
    return f"  {prompt}  "


def prefixed(prefix, prompt):
    return prefix + prompt


@dataclass
class Glossary:
    words: dict

    def __call__(self, prompt):
        return self.words[prompt]

    async def backwards(self, prompt):
        return self.words[prompt][::-1]


def respond(messages, info):
    return ModelResponse(parts=[TextPart("From a FunctionModel")])


glossary = Glossary({"a word": "its meaning"})
models = [
    None,
    wf.Sim(latency=(0.001, 0.002), input_tokens=10, output_tokens=20, price=(2, 8), seed=3),
    wf.Sim(latency=0, reply=str.upper),
    wf.Sim(latency=0, reply=ending_with("?")),
    plain,
    priced,
    ending_with("!"),
    padded,
    functools.partial(prefixed, "Re: "),
    glossary,
    glossary.backwards,
    FunctionModel(respond),
    "ollama:loopback",
    "cli://tr a-z A-Z",
    "cli+tokens+cost://sh answer.sh",
]
return await parallel(agent("a word", model=model) for model in models)
