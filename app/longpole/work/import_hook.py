"""Makes Python import a project from the worktree, where an editable install would lead it to another copy.

`work` copies this file to a folder on PYTHONPATH as `sitecustomize`, which every interpreter runs at its start. So it
uses only the standard library, and nothing newer than Python 3.8.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery, util

TYPE_CHECKING = False  # to import `typing` would slow every start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


class Finder:
    """An import finder that asks the other finders, and moves what they find."""

    def __init__(self, checkout: str, worktree: str) -> None:
        self.checkout, self.worktree = checkout, worktree
        # These were chosen on purpose: `work` has already moved what it should on PYTHONPATH.
        chosen = [sys.base_prefix, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        self.kept = [worktree, *map(os.path.realpath, chosen)]
        self.kept = [folder for folder in self.kept if not _within(checkout, folder)]

    def moved(self, path: str) -> str | None:
        real, script = os.path.realpath(path), getattr(sys, "argv", [""])[0]
        if "site-packages" in real.split(os.sep) or any(_within(real, folder) for folder in self.kept):
            return None
        # Another attempt may have run `pip install -e .` in an environment that all share.
        worktrees = os.path.dirname(os.path.dirname(self.worktree))
        if _within(real, worktrees):
            return os.path.join(self.worktree, *os.path.relpath(real, worktrees).split(os.sep)[2:])
        beside_script = os.path.isfile(script) and os.path.dirname(real) == os.path.dirname(os.path.realpath(script))
        if _within(real, self.checkout) and not beside_script:
            return self.worktree + real[len(self.checkout) :]
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        finders = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None:
            return None
        if spec.has_location and spec.origin and (origin := self.moved(spec.origin)):
            if not os.path.exists(origin):
                raise ModuleNotFoundError(f"No module named {name!r} in {self.worktree}", name=name)
            return util.spec_from_file_location(name, origin)
        if not spec.origin and any(map(self.moved, folders := list(spec.submodule_search_locations or ()))):
            spec.submodule_search_locations = [self.moved(folder) or folder for folder in folders]
        return spec


def _install() -> None:
    if (checkout := os.environ.get("LONGPOLE_CHECKOUT")) and (worktree := os.environ.get("LONGPOLE_WORKTREE")):
        redirect = Finder(checkout, worktree)
        # A strict editable install is a folder of links that only the checkout has. Its modules are moved one by one.
        sys.path[:] = [entry if "__editable__" in entry else redirect.moved(entry) or entry for entry in sys.path]
        sys.meta_path.insert(0, redirect)
    here = os.path.dirname(__file__)
    hidden = machinery.PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if hidden and hidden.loader:
        hidden.loader.exec_module(util.module_from_spec(hidden))


if __name__ == "sitecustomize":
    _install()
