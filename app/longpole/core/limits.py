"""The stated limits."""

BODY_BYTES = 64 * 1024 * 1024
TEXT_BYTES = 256 * 1024
JSON_DEPTH = 64
TASKS = 200_000
EDGES = 1_000_000
UNFINISHED_TASKS, EDGES_A_TASK = 1_000_000, 5  # of all plans together; a setting changes the first
DISPATCH = 1_000
ADDED_TASKS = 10_000  # by one outcome
DISPATCH_BYTES = 8_000_000  # of the tasks in one reply, which always has room for one
PREREQUISITES = 1_000  # the most that one task's inputs look at
GROUP_DEPTH = 64
PAGE = 1_000
REPLY_CHARACTERS = 30_000
IDS_SHOWN = 20
CHAINS_SHOWN = 16
INPUT_BYTES = 16 * 1024
WAIT_SECONDS = 60
PATHS = 1_000
PATH_BYTES = 1_024
PATH_DEPTH = 64
INHERITED_BYTES = BODY_BYTES  # of the lists in a plan's defaults, over all of its tasks
NOTE_CHARACTERS = 10_000
NOTES = 100  # a task keeps its newest notes: at most this many, and TEXT_BYTES of text
DIFF_CHARACTERS = 1_000_000  # of all its files' text
DIFF_FILES = 100_000
LOG_CHARACTERS = 1_000_000  # a longer log keeps its end
PROGRESS_CHARACTERS = 500
EXPIRIES = 3
STOP_SECONDS = 60  # the longest that a lease lasts beyond its task's timeout
ASKED_PRECISION_SECONDS = 10  # of the time at which a worker last asked, so that idle polls seldom write
GONE_SECONDS = 180  # workers that leave ready work untaken for so long are taken to have gone
PAUSE_SECONDS = 3_600  # the longest for which a release can pause a pool
FREE_RELEASES, RELEASE_SECONDS = 3, 60  # after so many in a row a task waits 1 s, then twice as long up to this
DELEGATION_DEPTH = 5
# The largest integer that every JSON reader keeps exact.
EXACT = 2**53 - 1
YEAR_SECONDS = 366 * 86_400


def depth_of(value: object) -> int:
    """How deeply a parsed JSON value is nested, as `JSON_DEPTH` counts it."""
    depth, level = 0, [value]
    while nested := [each for each in level if isinstance(each, list | dict)]:
        depth += 1
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    return depth
