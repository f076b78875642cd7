"""`python -m benchmarks.probes MODULE.FUNCTION ARGUMENTS` prints that probe's figures. Both are JSON."""

import asyncio
import importlib
import json
import sys

module, _, function = sys.argv[1].partition(".")
probe = getattr(importlib.import_module(f"benchmarks.probes.{module}"), function)
print(json.dumps(asyncio.run(probe(*json.loads(sys.argv[2])))))
