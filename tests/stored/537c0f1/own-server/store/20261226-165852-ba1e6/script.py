models = [None, "anthropic:loopback", "openai-responses:loopback", "ollama:loopback"]
return await parallel(agent("text", model=model) for model in models)
