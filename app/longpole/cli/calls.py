"""The old home of `Client.pages`, until its last users have moved."""

from typing import Any

from longpole.cli.client import Client

connect = Client
pages = Client.pages


def everything(client: Client, path: str, **params: Any) -> list[dict[str, Any]]:
    return [item for page in client.pages(path, **params) for item in page[path.rpartition("/")[2]]]
