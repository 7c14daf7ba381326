"""What the attempts of a run share, and what a run leaves for commands that move the plan's branch after it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from longpole.work import folders, old_releases, processes
from longpole.work.branch import Branch
from longpole.work.checkout import Checkout
from longpole.work.checks import Checks
from longpole.work.following import Follower
from longpole.work.git import Clone
from longpole.work.names import Names
from longpole.work.options import Options
from longpole.work.queue import MergeQueue
from longpole.work.redirect import Redirect
from longpole.work.service import Service


@dataclass(frozen=True, slots=True)
class Context:
    service: Service
    names: Names
    checks: Checks
    follower: Follower | None = None  # None in place
    plan_files: Sequence[str] = ()  # agents' changes to these are left out

    @property
    def options(self) -> Options:
        return self.service.options

    @property
    def branch(self) -> Branch | None:
        return self.follower.branch if self.follower else None

    def recover(self) -> None:
        """Save the work in the worktrees of runs that died."""
        if self.checks.folders:
            self.checks.folders.recover(self.service.say, self.branch.share if self.branch else lambda _: None)


@contextmanager
def opened(
    service: Service, names: Names, env: Mapping[str, str], clone: Clone | None, plan_files: Sequence[Path] = ()
) -> Iterator[Context]:
    options = service.options
    names.create()
    with ExitStack() as stack:
        own = stack.enter_context(folders.of_run(clone, names)) if clone else None
        to_guard = stack.enter_context(processes.guarding([own.lock] if own else []))
        checks = Checks(options, names, env, to_guard, service.say, own)
        context = Context(service, names, checks)
        if clone and own:
            checks.redirect = Redirect(clone, clone.git.env, own.run)
            if options.worktrees:
                checks.redirect.vet("--check", options.check)
                queue = MergeQueue(Branch(clone, names, options.remote, service.say), options.wait)
                files = [str(file.relative_to(clone.top)) for file in plan_files if clone.top in file.parents]
                context = Context(service, names, checks, Follower(service, queue, checks), files)
            else:
                unsettled = names.folder / f".unsettled-{names.mark(str(clone.top))[:8]}"
                checks.checkout = Checkout(clone, service, own.run / "index", unsettled)
        context.recover()
        yield context
        context.recover()  # for a run whose commands were still being stopped, or that died since


def remember(names: Names, options: Options) -> None:
    draft = _last_run_file(names).with_suffix(".new")
    draft.write_text(json.dumps(msgspec.to_builtins(options) | {"cwd": str(Path.cwd())}))
    draft.rename(_last_run_file(names))


def last_run(names: Names, url: str) -> tuple[Path, Options] | None:
    """The folder and the options of the plan's latest run with worktrees on this machine."""
    file = _last_run_file(names)
    if not (stored := json.loads(file.read_text()) if file.exists() else old_releases.last_run(names)):
        return None
    fixed = {"plan": names.plan, "url": url, "worktrees": True, "wait": False, "assume_merged": False}
    return Path(stored["cwd"]), msgspec.convert(stored | fixed, Options)


def _last_run_file(names: Names) -> Path:
    return names.folder / f".last-run-{names.mark('')[:8]}.json"
