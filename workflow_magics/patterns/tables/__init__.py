"""What `wf.map` reads and writes: its rows, the prompt for each, and the table of answers."""
