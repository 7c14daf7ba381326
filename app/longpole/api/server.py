"""Runs one replica until it is told to stop."""

import gc
import json
import logging
import resource
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

import uvicorn

from longpole.api import application
from longpole.api.middleware import request_id
from longpole.api.protocol import Protocol
from longpole.service.replica import Replica
from longpole.service.runtime import processes


class _Server(uvicorn.Server):
    def __init__(self, replica: Replica, started: Callable[[], Awaitable[None]], stopping: Callable[[], None]) -> None:
        super().__init__(
            uvicorn.Config(
                application.build(replica),
                loop="uvloop",
                http=Protocol,
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,  # nothing depends on the address of the caller
                timeout_keep_alive=75,
                timeout_graceful_shutdown=2,
            )
        )
        self._replica, self._started, self._stopping = replica, started, stopping

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.collect()
        gc.freeze()
        await self._started()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stopping()
        self._replica.writer.close()
        processes.stop()
        await super().shutdown(sockets)


def serve(
    replica: Replica, listener: socket.socket, started: Callable[[], Awaitable[None]], stopping: Callable[[], None]
) -> None:
    """`started` is called once the service answers, and `stopping` just before it closes `listener`."""
    with suppress(ValueError, OSError):  # every waiting client holds a socket
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536) if hard > 0 else 10_240, hard))
    # Large plans are worked on in threads; the event loop must get the interpreter back quickly.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000, 2, 2_000)  # short collections only; `return_memory` runs the long ones
    _Server(replica, started, stopping).run([listener])


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **getattr(record, "fields", {}),
            "error": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    # Libraries stay at warnings: at lower levels some log the bodies of requests.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("longpole").setLevel(level.upper())
