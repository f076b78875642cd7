"""The Jupyter Server extension behind the Lab panel. It reads the run store, and needs no kernel."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    from workflow_magics.server import routes

    routes.add_to(server)
