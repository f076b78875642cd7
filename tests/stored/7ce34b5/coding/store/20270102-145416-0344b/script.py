models = [
    "claude-code://claude-haiku-5-5",
    "codex://gpt-6-luna",
    "opencode://openai/gpt-6-luna",
    "pi://openai/gpt-6-luna",
    wf.Sim(latency=0, edits={"prices.py": "VAT = 0.21\n"}),
]
calls = await parallel(
    agent("Raise VAT", model=model, cwd="shop", permissions="edit", worktree=True, details=True) for model in models
)
reading = await agent("What is VAT?", model=models[0], cwd="shop", settings={"thinking": "high"})
if args.get("apply"):
    await wf.apply(calls[0])
return [reading, [[call.answer, call.patch] for call in calls]]
