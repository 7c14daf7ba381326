"""A task in hand, and the heartbeats that keep it."""

import time
from threading import Thread

from longpole.cli.client import Refused, Unreachable
from longpole.work.attempt.state import Attempt as Attempt
from longpole.work.attempt.state import Stopped as Stopped
from longpole.work.service import Service

_BEAT_SECONDS = 5  # the longest that a stop request goes unnoticed


def keep(service: Service, attempt: Attempt) -> None:
    """Heartbeat in the background until the attempt has been reported."""
    lease = service.options.lease

    def beat() -> None:
        renewed = attempt.started
        while not attempt.reported.wait(min(lease / 5, _BEAT_SECONDS)):
            try:
                _heartbeat(service, attempt, patient=False)
                renewed = time.monotonic()
            except Unreachable:
                if time.monotonic() > renewed + lease:  # it may be someone else's by now
                    attempt.stop("its lease ran out while the service was away")

    Thread(target=beat, daemon=True).start()


def confirm(service: Service, attempt: Attempt) -> None:
    """Raises Stopped unless the service says, now, that the task is still this attempt's to finish."""
    _heartbeat(service, attempt, patient=True)
    attempt.proceed()


def _heartbeat(service: Service, attempt: Attempt, *, patient: bool) -> None:
    job = attempt.job
    call, body = ("POST", "plans", job["plan"], "tasks", job["id"], "heartbeat"), {"lease": job["lease"]}
    if patient and attempt.evidence:
        body["evidence"] = attempt.evidence
    try:
        if patient:
            reply = service.insist(attempt.stopped, *call, json=body)
        else:
            reply = service.once(*call, json=body, timeout=max(1, service.options.lease / 5))
    except Refused:
        attempt.stop("its lease was lost")
    else:
        if reply["stop"]:
            attempt.stop("the task was skipped")
