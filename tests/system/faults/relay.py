"""A relay between a replica and Postgres, which can lose the acknowledgement of a commit."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from psycopg.conninfo import conninfo_to_dict, make_conninfo

_IDLE = b"Z\0\0\0\x05I"  # ReadyForQuery, outside a transaction: all that was sent before it is committed


class Relay:
    def __init__(self, database, port):
        settings = conninfo_to_dict(database)
        self._postgres = os.path.join(settings["host"], f".s.PGSQL.{settings['port']}")
        self.url = make_conninfo(database, host="127.0.0.1", port=port)
        self._marker, self._losses = None, SimpleQueue()

    def lose_commit(self, marker):
        """Hang up in place of acknowledging the next transaction that sends these bytes. The event says when."""
        self._marker = marker
        self._losses.put(lost := threading.Event())
        return lost

    def accept(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, replica):
        doomed = None
        with replica, socket.socket(socket.AF_UNIX) as postgres, suppress(OSError):
            replica.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            postgres.connect(self._postgres)

            def statements():
                nonlocal doomed
                with suppress(OSError):
                    while data := replica.recv(1 << 20):
                        if not doomed and self._marker and self._marker in data:
                            with suppress(Empty):
                                doomed = self._losses.get_nowait()
                        postgres.sendall(data)
                with suppress(OSError):
                    postgres.shutdown(socket.SHUT_RDWR)

            (sender := threading.Thread(target=statements, daemon=True)).start()
            try:
                while (data := postgres.recv(1 << 20)) and not (doomed and _IDLE in data):
                    replica.sendall(data)
            finally:
                if doomed:
                    doomed.set()
                with suppress(OSError):
                    replica.shutdown(socket.SHUT_RDWR)
                sender.join()


@contextmanager
def relay(database):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = Relay(database, listener.getsockname()[1])
        threading.Thread(target=running.accept, args=[listener], daemon=True).start()
        try:
            yield running
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
