"""One measurement each. A probe is an async function that runs in a process of its own, in its working folder."""
