"""A lease names its attempt and is signed with the plan's secret, so it is never stored."""

import hmac
import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from longpole.core.model import Attempt, Plan

_FORMAT = re.compile(r"([0-9]{1,18})\.([0-9]{1,9})\.([0-9]{1,9})\.[0-9a-f]{32}")


class Address(NamedTuple):
    plan: int
    task: int
    serial: int


def issue(plan: Plan, attempt: Attempt) -> str:
    name = f"{plan.key}.{attempt.task}.{attempt.serial}"
    # The start time tells apart two attempts that got the same serial, as after restoring a backup.
    signed = f"{plan.secret} {name} {attempt.started_at.second} {attempt.started_at.microsecond}"
    return f"{name}.{blake2b(signed.encode(), digest_size=16).hexdigest()}"  # BLAKE2 needs no HMAC around it


@lru_cache(maxsize=4096)  # one report parses its lease several times
def address(lease: str) -> Address | None:
    match = _FORMAT.fullmatch(lease)
    return Address(int(match[1]), int(match[2]), int(match[3])) if match else None


def opens(lease: str, plan: Plan, attempt: Attempt) -> bool:
    return hmac.compare_digest(lease, issue(plan, attempt))
