"""Agents that hold their own loop, and the gateway that puts each of their requests under the budget."""
