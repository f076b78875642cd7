"""OpenAI's and Anthropic's batch APIs.

pydantic-ai encodes the requests and decodes the results. The rest goes through the vendors' own SDKs, since its
`batch_create` leaves nothing to find a batch by if the process dies before the id comes back.
"""
