"""The steps from a plan to a live run: confirmation, recovery, and creating its folder."""
