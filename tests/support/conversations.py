"""A provider's conversation with no run around it, for tests that put many cases through one."""

import asyncio
from decimal import Decimal

from workflow_magics.answers.contracts import contract_for
from workflow_magics.budget.usage import Price
from workflow_magics.providers.base import Prompt
from workflow_magics.providers.registry import Providers


def opened(model, text="a question", *, base_url=None, price=None, schema=None, tools=(), **prompt):
    providers = Providers(model, base_url=base_url, price=price and Price(*map(Decimal, price.split("/"))))
    prompt = Prompt(text, contract_for(schema, None), tools=tuple(map(providers.tool, tools)), **prompt)
    prompt.max_output_tokens = 4096  # as under a cap
    return providers.get().open(prompt, 0, 0)


def converse(chat, feedbacks, limit=None):
    """Sends each feedback in turn, and gives the turns. The server closes each connection, so any loop will do."""

    async def send_all():
        return [await chat.send(feedback, limit) for feedback in feedbacks]

    return asyncio.run(send_all())
