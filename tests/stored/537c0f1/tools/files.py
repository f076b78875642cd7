import pathlib

from mcp.server.mcpserver import MCPServer

server = MCPServer("files")


@server.tool()
def read(path: str) -> str:
    """The text of a file."""
    return pathlib.Path(path).read_text()


server.run()
