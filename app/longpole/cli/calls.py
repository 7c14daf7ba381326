"""Calling the service from a short command: one connection, and lists read to their end."""

import weakref
from collections.abc import Iterator
from typing import Any

from longpole.cli.client import Client
from longpole.core import limits


def connect(url: str) -> Client:
    """A client that hangs up when it is dropped."""
    client = Client(url)
    weakref.finalize(client, client.http.close)
    return client


def pages(client: Client, path: str, **params: Any) -> Iterator[dict[str, Any]]:
    cursor = None
    while True:
        page = client.call("GET", path, page_size=limits.PAGE, cursor=cursor, **params)
        yield page
        if not (cursor := page["next_cursor"]):
            return


def everything(client: Client, path: str, **params: Any) -> list[dict[str, Any]]:
    """The items of a list, which has them under the last word of its path."""
    return [item for page in pages(client, path, **params) for item in page[path.rpartition("/")[2]]]
