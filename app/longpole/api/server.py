"""Runs one replica until it is told to stop."""

import asyncio
import gc
import resource
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from longpole.api import access, application
from longpole.api.protocol import Protocol
from longpole.service.replica import Replica


class ServeError(Exception):
    """The service cannot start. The message says why."""


class _Server(uvicorn.Server):
    def __init__(self, replica: Replica, announce: Callable[[], None]) -> None:
        super().__init__(
            uvicorn.Config(
                application.build(replica),
                loop="uvloop",
                http=Protocol,
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,  # the access rules need the real peer
                timeout_keep_alive=75,
                timeout_graceful_shutdown=2,
            )
        )
        self._replica, self._announce = replica, announce

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.collect()
        gc.freeze()
        self._announce()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._replica.long_polls.close()
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise ServeError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None


async def _needs_token(url: str) -> bool:
    replica = Replica(url, prepare=False)
    async with replica.db.pool:
        return await replica.token_cache.closed()


def serve(
    url: str,
    host: str,
    port: int,
    token: str | None,
    listen_url: str | None,
    announce: Callable[[str], None],
    *,
    prepare: bool = True,
) -> None:
    """`url` is a migrated database. `announce` gets the service's address once it answers."""
    if not access.is_loopback(host) and not token and not asyncio.run(_needs_token(url)):
        raise ServeError(
            f"Whoever can add a task can run code on your agents, so serving on {host or 'every address'} needs "
            "a token. Set LONGPOLE_TOKEN, or make one with `longpole token create`."
        )
    with suppress(ValueError, OSError):  # every waiting client holds a socket
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536) if hard > 0 else 10_240, hard))
    # Large plans are worked on in threads; the event loop must get the interpreter back quickly.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000, 2, 2_000)  # short collections; `service.memory` runs the long ones
    with _listen(host, port) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        replica = Replica(url, token, listen_url, prepare=prepare)
        _Server(replica, lambda: announce(address)).run([listener])
