async def model(prompt) -> wf.Reply:
    return wf.Reply(prompt.upper(), input_tokens=5, output_tokens=5, cost=0.01)


return await parallel(agent(f"item {n}", model=model) for n in range(3))
