"""Retakes the README's pictures in a real JupyterLab."""

import tempfile
from pathlib import Path

from tests.support import lab as labs

SETUP = """%load_ext workflow_magics
import workflow_magics as wf
NOTES = ["No bugs.", "The form skips validation when the field is blank.", "A retry can run this job twice."]
model = wf.Sim(latency=(1, 2.5), input_tokens=1800, output_tokens=240, failure_rate=0.06,
               reply=lambda prompt: NOTES[len(prompt) % 3])
files = [f"{area}/{part}.py" for area in "auth cart mail search billing export admin blog media shop".split()
         for part in "api db forms jobs urls views tasks models signals utils tests cache".split()]
await wf.run('await parallel(agent(f"Review {file}") for file in files[:8])', model=model, concurrency=8);"""
CELL = """%%workflow --model $model --name code-review --concurrency 6 --max-usd 0.25
phase("review")
notes = await parallel(agent(f"Review {file}", label=file) for file in files)
phase("summarise")
return await agent("Summarise:\\n" + "\\n".join(note for note in notes if note))"""

for theme in ("light", "dark"):
    with (
        tempfile.TemporaryDirectory() as folder,
        labs.started(
            Path(folder), color_scheme=theme, device_scale_factor=1.5, viewport={"width": 1120, "height": 1200}
        ) as lab,
    ):
        lab.write("picture.ipynb", SETUP, CELL, "")
        lab.open("picture.ipynb")
        lab.command("notebook:run-all-cells", wait=False)
        lab.page.wait_for_function("/[34][0-9] of 120/.test(document.querySelector('.workflow-run')?.textContent)")
        lab.page.add_style_tag(content=".jp-Cell:last-of-type { visibility: hidden }")  # its edge would show
        lab.cell(1).screenshot(path=Path(__file__).with_name("images") / f"live-{theme}.png")
