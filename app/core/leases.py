"""A lease names its attempt and is signed with the plan's secret, so it is never stored."""

import hmac
import re
from hashlib import blake2b
from typing import NamedTuple

from app.core.model import Attempt, Plan

_SHAPE = re.compile(r"([0-9]{1,18})\.([0-9]{1,9})\.([0-9]{1,9})\.[0-9a-f]{32}")


class Address(NamedTuple):
    plan: int
    task: int
    serial: int


def issue(plan: Plan, attempt: Attempt) -> str:
    name = f"{plan.key}.{attempt.task}.{attempt.serial}"
    # The start time tells apart two attempts that got one serial, as after restoring a backup.
    signed = f"{name}.{attempt.started_at.timestamp()}".encode()
    return f"{name}.{blake2b(signed, key=plan.secret.encode(), digest_size=16).hexdigest()}"


def address(lease: str) -> Address | None:
    match = _SHAPE.fullmatch(lease)
    return Address(int(match[1]), int(match[2]), int(match[3])) if match else None


def opens(lease: str, plan: Plan, attempt: Attempt) -> bool:
    return hmac.compare_digest(lease, issue(plan, attempt))
