"""Loopback imitations of the servers that people use: what each refuses, and how its replies differ from its API's.

The wording comes from the vendors' SDKs and from public bug reports.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.support.server import KEY, Say


@dataclass
class Vendor:
    model: str | Callable  # a name, or a function from the server to a pydantic-ai Model
    own_server: bool = False  # reached through --base-url
    refuses: dict = field(default_factory=dict)  # from a text in a request's body to the reply that refuses it
    inline: str | None = None  # the form of a reply whose reasoning is in its text
    endings: dict = field(default_factory=dict)  # its own spellings of finish reasons
    edit: Callable | None = None
    errors_as_200: bool = False
    way: str = "native"  # in which a plain schema ends up being asked for

    def options(self, server, monkeypatch):
        for name in ("OPENAI", "ANTHROPIC", "AZURE_OPENAI"):
            monkeypatch.setenv(f"{name}_API_KEY", KEY)
        for name in ("AZURE_OPENAI_ENDPOINT", "VLLM_BASE_URL"):
            monkeypatch.setenv(name, server.url)
        model = self.model(server) if callable(self.model) else self.model
        return {"model": model, "base_url": server.url} if self.own_server else {"model": model}

    def serving(self, respond):
        """Wraps a server's `respond` in this vendor's habits."""

        def as_vendor(request):
            body = json.dumps(request.body)
            say = next((say for text, say in self.refuses.items() if text in body), None) or respond(request)
            if say.status != 200:
                error = {"error": {"code": say.status, "message": say.text}}
                return replace(say, status=200, raw=json.dumps(error), usage=(0, 0)) if self.errors_as_200 else say
            if self.inline and say.thinking:
                say = replace(say, text=self.inline.format(say.thinking, say.text or ""), thinking=None)
            return replace(say, edit=self._edit)

        return as_vendor

    def _edit(self, reply):
        for choice in reply.get("choices", ()):
            choice["finish_reason"] = self.endings.get(choice["finish_reason"], choice["finish_reason"])
        if self.edit:
            self.edit(reply)


def way_of(request):
    body = json.dumps(request.body)
    marks = {"native": '"type": "json_schema"', "prompted": '"type": "json_object"'}
    named = (way for way, mark in marks.items() if mark in body)
    return "tool" if "final_result" in request.tools else next(named, "text")


def _open_router(server):
    from openai import AsyncOpenAI
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = AsyncOpenAI(base_url=server.url, api_key=KEY)
    return OpenRouterModel("openai/gpt-6-luna", provider=OpenRouterProvider(openai_client=client))


def _routed(reply):
    reply["provider"], reply["usage"]["cost"] = "Upstream", 0.001
    reply["choices"][0]["native_finish_reason"] = "A_WORD_OF_ITS_OWN"


def _arguments_as_objects(reply):
    for call in reply["choices"][0]["message"].get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])


def _without_ids(reply):
    del reply["id"]
    for call in reply["choices"][0]["message"].get("tool_calls", ()):
        call["id"] = ""


def _refusal(text, status=400):
    return Say(text, status=status)


_NATIVE, _JSON_MODE, _FORCED = '"type": "json_schema"', '"type": "json_object"', '"tool_choice": "required"'
_NO_FORMAT = _refusal("This response_format type is unavailable now")

VENDORS = {
    "openai": Vendor("openai:gpt-6-luna"),
    "openai-chat": Vendor("openai-chat:loopback"),
    "anthropic": Vendor("anthropic:claude-haiku-5-5"),
    "azure": Vendor(
        "azure:my-deployment",
        refuses={_NATIVE: _refusal("response_format value as json_schema is enabled only for api versions 2024-08-01")},
        way="tool",
    ),
    "azure-responses": Vendor("azure-responses:gpt-6-luna"),
    "ollama": Vendor("ollama:qwen3:8b", inline="<think>\n{}\n</think>\n\n{}"),
    "vllm": Vendor("vllm:qwen3", inline="{}\n</think>\n\n{}"),
    "openrouter": Vendor(_open_router, edit=_routed, errors_as_200=True),
    "openrouter-by-url": Vendor("openai/gpt-6-luna", True, edit=_routed, errors_as_200=True),
    "deepseek": Vendor(
        "deepseek-reasoner",
        True,
        refuses={_NATIVE: _NO_FORMAT, _FORCED: _refusal("deepseek-reasoner does not support this tool_choice")},
        way="prompted",
    ),
    "gemini": Vendor("gemini-3-flash", True, inline="<thought>{}</thought>{}", edit=_without_ids),
    "llama.cpp": Vendor("local", True, edit=_arguments_as_objects),
    "lm-studio": Vendor("local", True, refuses={_JSON_MODE: _refusal("'response_format.type' must be 'json_schema'")}),
    "together": Vendor("llama", True, endings={"stop": "eos", "tool_calls": "eos"}),
    "bare": Vendor(
        "local",
        True,
        refuses={"response_format": _NO_FORMAT, _FORCED: _refusal("tool_choice is not implemented", 501)},
        endings={"stop": "", "length": "MAX_TOKENS", "tool_calls": "STOP"},
        way="text",
    ),
}
