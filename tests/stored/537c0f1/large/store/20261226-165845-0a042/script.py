async def model(prompt):
    return "ok"


bare = await parallel(agent(str(n), model=model) for n in range(1030))
sparse = await pipeline(range(4200), lambda n: None if n % 500 else agent(f"item {n}", model=model))
return [bare.count("ok"), sparse.count("ok")]
