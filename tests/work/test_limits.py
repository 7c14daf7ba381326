"""When the run pauses for a limit, and when it takes failures for the agent's and not the tasks'."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from longpole.work.attempt import Ended, LocalAttempt
from longpole.work.outages import Pause, Streak


def attempt(task="A"):
    return LocalAttempt({"id": task}, Path())


def limited(reset=None, of=None):
    return Ended(of or attempt(), "released", limited=True, reset=reset)


def test_without_a_reset_the_wait_doubles_once_for_each_trial_up_to_a_bound():
    pause, waits = Pause(), []
    for _ in range(8):
        first, beside = (pause.ended(limited(datetime(2020, 1, 1, tzinfo=UTC))).retry_after for _ in range(2))
        assert beside <= first and pause.allowed(4) == 0
        waits.append(round(first))
        pause.until = 1
    assert waits == [15, 30, 60, 120, 240, 480, 900, 900]


def test_after_the_reset_one_task_starts_and_the_rest_once_the_model_answers_it():
    pause, trial = Pause(), attempt()
    assert round(pause.ended(limited(datetime.now(UTC) + timedelta(hours=5))).retry_after) == 5 * 3600
    pause.until = 1
    assert pause.allowed(4) == 1
    pause.started(trial)
    assert pause.allowed(3) == 0
    trial.tokens = 900
    assert pause.allowed(3) == 3


def test_a_trial_that_was_stopped_is_followed_by_another():
    pause, trial = Pause(until=1), attempt()
    pause.started(trial)
    pause.ended(Ended(trial, "released"))
    assert pause.allowed(4) == 1


@pytest.mark.parametrize(
    ("story", "reported", "stops"),
    [
        ("A:x B:x C:x", "failed released released", True),
        ("A:x A:x idle A:x", "failed released released", True),
        ("A:x B:y C:x D:y", "failed failed failed failed", False),
        ("A:x B:x C D:x", "failed failed succeeded failed", False),
        ("A:x B:x C:y", "failed failed failed", False),
        ("A: B: C:", "failed failed failed", False),
        ("A:x! B:y! C:z!", "released released released", True),
        ("A:x! idle A:x! idle A:x!", "failed released released", True),
        ("A:x! idle A:y! idle", "failed failed", False),
    ],
)
def test_only_a_pattern_of_failures_stops_the_run(story, reported, stops):
    """`A` succeeds, `A:x` fails with the symptom x, `!` is quickly, and at `idle` nothing else can run."""
    streak, found = Streak(3), []
    for word in story.split():
        task, failed, symptom = word.removesuffix("!").partition(":")
        if word == "idle":
            found += streak.settle([], 15, crowded=False)
        else:
            status = "failed" if failed else "succeeded"
            found += streak.add(Ended(attempt(task), status, quick=word.endswith("!"), symptom=symptom))
    assert ([each.status for each in found], bool(streak.verdict)) == (reported.split(), stops)
