spare = wf.Model("spare", base_url="http://127.0.0.1:28151/v1", price="1/2", settings={"temperature": 0})
calls = await parallel(
    [
        agent("After an error", model="openai-chat:broken", fallback=["anthropic:loopback"], details=True),
        agent("After two", model="anthropic:locked", fallback=["openai:broken", spare], details=True),
        agent("After attempts", model=wf.Sim(latency=0, failure_rate=1), attempts=2, fallback=[spare], details=True),
        agent("With no need", model="openai:loopback", fallback=[spare], details=True),
    ]
)
return [[call.answer, call.model] for call in calls]
