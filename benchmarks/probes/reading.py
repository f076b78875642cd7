"""Reading long replies that are made to be awkward, as JSON, as a choice and as a gate's verdict."""

import contextlib
import time

from workflow_magics.answers.contracts import Mismatch, contract_for, json_in
from workflow_magics.flows.phases.verdicts import read_verdict

# Each is repeated to fill a reply, both by itself and inside an object.
REPEATS = ["word ", "{", "[", "]", "{}", "[1] ", "[a] ", '{"a":', '"', "/*", "*", "```a\n", "VERDICT: "]


async def awkward(characters: int) -> dict[str, float]:
    """The longest CPU time that any reader takes on any reply, at this size and at a tenth of it."""
    readers = [json_in, contract_for(None, ["a", "b"]).read, read_verdict]

    def slowest(size: int) -> float:
        fillings = (repeat * (size // len(repeat)) for repeat in REPEATS)
        times = []
        for reply in (form % filling for filling in fillings for form in ("%s", "So: {'a': [%s]}")):
            for read in readers:
                began = time.process_time()
                with contextlib.suppress(Mismatch):
                    read(reply)
                times.append(time.process_time() - began)
        return max(times)

    return {"seconds": slowest(characters), "tenth_seconds": slowest(characters // 10)}
