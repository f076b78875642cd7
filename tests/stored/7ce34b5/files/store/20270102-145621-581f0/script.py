from pathlib import Path

import pandas
from PIL import Image
from pydantic_ai import BinaryContent


def draw():
    """Draw a square."""
    return {"title": "A square", "picture": Image.new("RGB", (8, 8), "yellow")}


@wf.reads
def add(left: int, right: int):
    """Add two numbers, and show the sum."""
    return [left + right, Path("blue.png").read_bytes()]


calls = []
for model in ("openai-chat:loopback", "openai:loopback", "anthropic:loopback"):
    calls += [agent("Compare", model=model, files=["red.png", "pages.pdf"]), agent("draw", model=model, tools=[draw])]
red = Path("red.png").read_bytes()
rows = pandas.DataFrame({"photo": ["red.png", None, ["blue.png", "green.jpg"]]})
return await parallel(
    [
        *calls,
        agent("add", tools=[add]),
        agent("Bytes", files=red),
        agent("Pixels", files=Image.new("RGB", (8, 4), "orange")),
        agent("In low detail", files=BinaryContent(red, media_type="image/png", vendor_metadata={"detail": "low"})),
        agent("An address", files="http://127.0.0.1:28151/red.png"),
        agent("Simulated", files="green.jpg", model="sim"),
        wf.map(rows, "Which colour?", files="photo"),
        wf.map(["red.png", "pages.pdf"], "What is it?", files="item"),
    ]
)
