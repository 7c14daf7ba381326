"""Runs long computations in other processes, so that they never hold up dispatch and can be ended at any moment.

A launcher, started on first use, imports what a job needs once and forks for each job. It reads from the service, and
so does a guard of each job. When the service closes such a socket, or dies, the other side ends.
"""

import asyncio
import atexit
import gc
import logging
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from longpole.core.problems import Problem

T = TypeVar("T")
Left = Callable[[], Awaitable[object]]  # returns when the caller has gone
SECONDS = 60  # of CPU for one job
_LARGE = 1_000  # tasks; a job on fewer takes about a second at most
_NICENESS = {False: 2, True: 10}  # by whether it is large: on a busy machine, a small job must still be quick
_NAME_BYTES = 128

_lines: defaultdict[tuple[str, bool], asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(2))
_launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None
_stopping = asyncio.Event()


async def run(job: Callable[[], T], kind: str, module: str, *, tasks: int = 0, seconds: float = SECONDS) -> T:
    """`job` is pickled, and needs `module`. Cancelling this ends the process.

    Of each `kind`, two jobs on few `tasks` run at once, and two on many.
    Raises the job's Problem, TimeoutError after `seconds` of CPU, and ChildProcessError for any other failure.
    """

    async def in_turn() -> bytes:
        async with _lines[kind, large := tasks > _LARGE]:
            return await _exchange(module, await asyncio.to_thread(pickle.dumps, (job, seconds, _NICENESS[large])))

    stopping = Problem("overloaded", "The service is stopping. Try again in a moment.")
    result: T
    result, failure = pickle.loads(await _unless(_stopping.wait, stopping, in_turn()))
    if failure:
        raise failure()
    return result


async def unless_left(left: Left, work: Awaitable[T]) -> T:
    return await _unless(left, Problem("too_slow", "The caller left before the answer was ready."), work)


def stop() -> None:
    """End every job, and refuse new ones."""
    _stopping.set()


async def _unless(happens: Left, problem: Problem, work: Awaitable[T]) -> T:
    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(happens())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise problem
        return working.result()
    finally:
        working.cancel()
        watching.cancel()


async def _exchange(module: str, request: bytes) -> bytes:
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    try:
        with theirs:
            socket.send_fds(_to_launcher(), [module.encode().ljust(_NAME_BYTES)], [theirs.fileno()])
        writer.write(request)
        if reply := await reader.read():
            return reply
        raise ChildProcessError("it ended without an answer")
    finally:
        writer.transport.abort()


def _to_launcher() -> socket.socket:
    global _launcher
    if _launcher is None or _launcher[0].poll() is not None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        command = [sys.executable, "-P", "-W", "ignore", "-m", __name__]
        with theirs:  # in a session of its own, where Ctrl-C does not reach it
            process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        for step in (ours.close, process.wait, process.kill):  # they run last to first
            atexit.register(step)
        _launcher = process, ours
    return _launcher[1]


# The rest runs in the other processes.


def _launch() -> None:
    logging.disable()  # the service logs what a job raises
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that guards need not be waited for
    service = socket.socket(fileno=os.dup(0))
    with suppress(ConnectionError):
        while (message := socket.recv_fds(service, _NAME_BYTES, 1))[0]:
            with socket.socket(fileno=message[1][0]) as caller:
                with suppress(Exception):  # the job will fail in the same way, and can say so
                    import_module(message[0].decode().strip())
                gc.freeze()  # or a job's collections would copy every page that it shares
                if not os.fork():
                    try:
                        _guard(caller)
                    finally:
                        os._exit(0)


def _guard(caller: socket.socket) -> None:
    """A job may be in a library that nothing interrupts, so another process has to notice that its caller has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        request = pickle.load(caller.makefile("rb"))
    except Exception:
        return caller.sendall(_failure(ChildProcessError, traceback.format_exc()))
    replies, answer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_work, args=(answer, *request))
    process.start()
    answer.close()
    try:
        if caller not in wait([caller, replies]):
            caller.sendall(replies.recv_bytes())
            caller.shutdown(socket.SHUT_WR)
    except EOFError:
        process.join()
        if process.exitcode == -signal.SIGPROF:
            caller.sendall(_failure(TimeoutError, "it took over its time limit"))
        else:
            caller.sendall(_failure(ChildProcessError, f"it ended with code {process.exitcode}"))
    finally:
        process.kill()
        process.join()


def _work(answer: Connection, job: Callable[[], object], seconds: float, niceness: int) -> None:
    os.nice(niceness)
    signal.setitimer(signal.ITIMER_PROF, seconds)  # counts CPU time, and its signal kills
    try:
        reply = pickle.dumps((job(), None))
    except Problem as said:
        reply = _failure(Problem, said.code, said.detail, advice=said.advice, status=said.status, **said.extra)
    except Exception:
        reply = _failure(ChildProcessError, traceback.format_exc())
    answer.send_bytes(reply)


def _failure(kind: type[Exception], /, *args: Any, **members: Any) -> bytes:
    return pickle.dumps((None, partial(kind, *args, **members)))


if __name__ == "__main__":
    _launch()
