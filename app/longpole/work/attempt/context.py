"""What the attempts of a run share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from longpole.work import records
from longpole.work.attempt import processes
from longpole.work.attempt.checks import Checks
from longpole.work.attempt.redirect import Redirect
from longpole.work.attempt.state import Job
from longpole.work.attempt.steps import Shell
from longpole.work.checkout import Checkout
from longpole.work.following import Follower
from longpole.work.git import clone, folders
from longpole.work.git.branch import Branch
from longpole.work.git.folders import Folders
from longpole.work.git.queue import Queue
from longpole.work.places import Places
from longpole.work.records import Record
from longpole.work.service import Service


@dataclass(frozen=True, slots=True)
class Repository:
    """What a run with worktrees has besides."""

    branch: Branch
    folders: Folders
    queue: Queue
    follower: Follower
    plan_files: list[str]  # agents' changes to these are left out


@dataclass(frozen=True, slots=True)
class Context:
    service: Service
    places: Places
    checks: Checks
    repository: Repository | None  # None in place
    checkout: Checkout | None = None  # in place, if that is in a git repository

    def attempt_folder(self, job: Job) -> Path:
        return self.places.attempt_folder(job["id"], job["attempt"])

    def earlier(self, job: Job) -> dict[int, Record]:
        """Those of the task's earlier attempts on this machine, oldest first."""
        found = records.of_task(self.places, job["id"]) if job["attempt"] > 1 else {}
        return {number: record for number, record in found.items() if number < job["attempt"]}


@contextmanager
def opened(
    service: Service, where: Places, env: Mapping[str, str], branch: Branch | None, plan_files: Sequence[Path] = ()
) -> Iterator[Context]:
    options = service.options
    with ExitStack() as stack:
        own = stack.enter_context(folders.of_run(branch)) if branch else None
        shell = Shell(options.timeout, stack.enter_context(processes.guarding([own.lock] if own else [])))
        if not own:
            checkout = Checkout(top, service) if (top := clone.root(Path.cwd())) else None
            yield Context(service, where, Checks(options, where, env, shell), None, checkout)
            return
        branch = own.branch
        redirect = Redirect(branch.clone, branch.git.env, own.run)
        redirect.vet("--check", options.check)
        checks, queue = Checks(options, where, env, shell, own, redirect), Queue(branch, options.wait)
        follower = Follower(service, queue, checks)
        top = branch.clone.top
        names = [str(file.relative_to(top)) for file in plan_files if top in file.parents]
        yield Context(service, where, checks, Repository(branch, own, queue, follower, names))
