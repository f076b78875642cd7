"""The server on the loopback address that puts each of an agent's requests under the budget."""
