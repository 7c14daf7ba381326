"""Running a service for its owner: what `serve` and `demo` share."""

import errno
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address

from longpole.api import access, server
from longpole.cli import output
from longpole.client import credentials
from longpole.core.problems import Problem
from longpole.service import temporary_tokens
from longpole.service.replica import Replica

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


def run(
    replica: Replica,
    host: str,
    port: int,
    announce: Callable[[str, str | None], None],
    *,
    owner_token: str | None,
    link_token: str | None,
) -> None:
    """Serve until stopped. This user's clients find `owner_token` meanwhile.

    Once the service answers, `announce` gets its address, and a link that signs a browser in as `link_token`.
    """
    with _listen(host, port) as listener, ExitStack() as offers:
        bound, port = listener.getsockname()[:2]
        reached = _LOOPBACK[listener.family] if ip_address(bound).is_unspecified else bound
        address = f"http://{f'[{reached}]' if ':' in reached else reached}:{port}"
        if owner_token:
            names = {bound, reached}
            if reached == _LOOPBACK[listener.family] and offers.enter_context(_other_loopback(listener.family, port)):
                names.add("localhost")
            try:
                for name in names:
                    offers.enter_context(credentials.offered(owner_token, name, port))
            except OSError as error:
                output.fail(cannot_save(error))

        async def started() -> None:
            link = None
            with suppress(Problem):  # the database has just gone away, and `longpole open` makes a link later
                if holder := link_token and await replica.token_cache.holder(link_token):
                    link = address + access.link(await temporary_tokens.create_link(replica, holder))
            announce(address, link)

        # The offers end before the port is given up.
        server.serve(replica, listener, started, offers.close)


def cannot_save(error: OSError) -> str:
    return f"Cannot keep the owner's token: {error}. Set XDG_STATE_HOME to a folder of your own, or set LONGPOLE_TOKEN."


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        output.fail(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.")


@contextmanager
def _other_loopback(family: int, port: int) -> Iterator[bool]:
    """`localhost` names two addresses. Reserve the one not served, and yield whether nobody else can listen there."""
    [other] = _LOOPBACK.keys() - {family}
    with ExitStack() as stack:
        try:
            stack.enter_context(socket.socket(other)).bind((_LOOPBACK[other], port))
            safe = True
        except OSError as error:
            safe = error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)  # this machine has no such address
        yield safe
