"""Points the environment at a worktree wherever it points into the user's checkout.

Otherwise an agent's tests and the check would run the user's files, and not the ones that are to be merged.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

from longpole.work import import_hook
from longpole.work.git import Clone
from longpole.work.options import Halt

_USERS_OWN = re.compile(r"HOME|XDG_\w+|LONGPOLE_\w+")
_EDITABLE_SIGNS = ("*.pth", "*.egg-link", "*.dist-info/direct_url.json")
_ISOLATED_PYTHON = re.compile(r"\bpython[\d.]* +(-\w+ +)*-[A-Za-z]*[IE]")


class Redirect:
    def __init__(self, clone: Clone, env: Mapping[str, str], folder: Path) -> None:
        """`folder` gets the import hook, and scripts that stand in for some programs on PATH."""
        self._top, self._env, self._hook = clone.top, dict(env), folder / "python"
        git = clone.git.using(GIT_LITERAL_PATHSPECS="1")
        self._is_tracked = cache(lambda name: bool(git.maybe("ls-files", "--recurse-submodules", "--", name)))
        # The shell may know the checkout by a name with a symbolic link in it.
        here = Path(env.get("PWD", "/"))
        names = {str(self._top), *(str(each) for each in (here, *here.parents) if each.resolve() == self._top)}
        self._mention = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, names))})(/[^\s:;,'\"]*|(?![\w.-]))")
        self._hook.mkdir()
        shutil.copy(import_hook.__file__, self._hook / "sitecustomize.py")
        self._packages = dict(self._linked_packages(env.get("NODE_PATH", "")))
        self._editable = False
        self._stand_ins = {}
        for number, entry in enumerate(_readable(env.get("PATH", ""))):
            for name, script in self._scripts(Path(entry)):
                self._stand_ins[entry] = stand_ins = folder / f"bin-{number}"
                stand_ins.mkdir(exist_ok=True)
                (stand_ins / name).write_bytes(os.fsencode(f'#!/bin/sh\n{script} "$@"\n'))
                (stand_ins / name).chmod(0o700)

    def environment(self, worktree: Path) -> dict[str, str]:
        """It depends on what the worktree has, so ask again after --setup."""
        env = {}
        for name, value in self._env.items():
            parts = []
            for part in value.split(os.pathsep):
                moved = part if _USERS_OWN.fullmatch(name) else self._moved_in(part, worktree)
                stand_ins = self._stand_ins.get(moved) if name == "PATH" else None
                parts += [str(stand_ins), moved] if stand_ins else [moved]
            env[name] = os.pathsep.join(parts)
        if self._packages:
            env["NODE_PATH"] = os.pathsep.join([str(self._relinked(worktree)), env["NODE_PATH"]])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self._hook), env.get("PYTHONPATH")]))
        return env | {"LONGPOLE_CHECKOUT": str(self._top), "LONGPOLE_WORKTREE": str(worktree)}

    def vet(self, option: str, script: str | None) -> None:
        """Raises Halt for a shell command that would reach the checkout whatever its environment."""
        for found in self._mention.finditer(script or ""):
            if self._is_tracked(name := found[1].strip("/") or "."):
                raise Halt(
                    f"{option} names {found[0]} in your checkout, so it would not see an agent's work. "
                    f"It runs in the worktree: write the path as {os.path.relpath(self._top / name)}."
                )
        if self._editable and _ISOLATED_PYTHON.search(script or ""):
            raise Halt(f"With -I or -E, the Python of {option} would import your checkout's code. Leave that flag out.")

    def _moved_in(self, text: str, worktree: Path) -> str:
        if os.path.isabs(text) and os.path.exists(text) and (real := Path(text).resolve()).is_relative_to(self._top):
            return self._moved(str(real.relative_to(self._top)), worktree) or text
        return self._mention.sub(lambda found: self._moved(found[1].strip("/") or ".", worktree) or found[0], text)

    def _moved(self, name: str, worktree: Path) -> str | None:
        """None for what only the checkout has, such as a virtual environment."""
        only_there = os.path.exists(self._top / name) and not (
            os.path.exists(worktree / name) or self._is_tracked(name)
        )
        return None if only_there else str(worktree / name)

    def _tracked_target(self, link: str | Path) -> str | None:
        """The tracked path that this links to, if it does."""
        if not os.path.islink(link) or not f"{(real := os.path.realpath(link))}/".startswith(f"{self._top}/"):
            return None
        return name if self._is_tracked(name := os.path.relpath(real, self._top)) else None

    def _linked_packages(self, node_path: str) -> Iterator[tuple[Path, str]]:
        """The packages that lead to the checkout, as those of a workspace or of `npm link` do."""
        for folder in map(Path, _readable(node_path)):
            for package in (*folder.glob("*"), *folder.glob("@*/*")):
                if name := self._tracked_target(package):
                    yield package.relative_to(folder), name

    def _relinked(self, worktree: Path) -> Path:
        folder = worktree.with_name(".packages")
        for package, name in self._packages.items():
            (folder / package).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (folder / package).symlink_to(worktree / name)
        return folder

    def _scripts(self, folder: Path) -> Iterator[tuple[str, str]]:
        """A stand-in for each program in this folder that would lead to the checkout."""
        editable, hook = self._has_editable_install(folder.parent), shlex.quote(str(self._hook))
        self._editable |= editable
        with os.scandir(folder) as entries:
            programs = [each for each in entries if editable or each.is_symlink()]
        for program in programs:
            if (name := self._tracked_target(program.path)) and shutil.which(program):  # as `npm link` makes
                yield program.name, f'exec "$LONGPOLE_WORKTREE"/{shlex.quote(name)}'
            elif editable and shutil.which(program):  # its caller may replace PYTHONPATH
                yield program.name, f'PYTHONPATH={hook}"${{PYTHONPATH:+:$PYTHONPATH}}" exec {shlex.quote(program.path)}'

    def _has_editable_install(self, prefix: Path) -> bool:
        names = (
            name for sign in _EDITABLE_SIGNS for name in glob(f"lib/python*/site-packages/{sign}", root_dir=prefix)
        )
        for file in (prefix / name for name in names):
            with suppress(OSError):
                if self._mention.search(text := file.read_text(errors="replace")) or self._top.as_uri() in text:
                    return True
        return False


def _readable(path: str) -> list[str]:
    """The folders of a search path that this user may look into. After `su`, PATH has some of another user's."""
    folders = (each for each in path.split(os.pathsep) if os.path.isabs(each) and os.path.isdir(each))
    return [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
