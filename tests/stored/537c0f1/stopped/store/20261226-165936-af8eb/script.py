import asyncio
import os
import signal


async def model(prompt) -> wf.Reply:
    await asyncio.sleep(0.01)
    return wf.Reply(prompt.upper(), input_tokens=5, output_tokens=5, cost=0.01)


async def ask(n):
    answer = await agent(f"item {n}", model=model)
    if args.get("at") == n:
        match args["end"]:
            case "cancel":
                wf.load().cancel("enough")
            case "fault":
                await agent("")
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
    return answer


return await pipeline(range(20), ask)
