"""The tests, and the files that say how the check runs. Work must pass with these as they were, or be reviewed."""

import fnmatch
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from longpole.work.git import Change, Git

TESTS = (
    "test", "tests", "__tests__", "spec", "e2e", "testdata", "__snapshots__", "__mocks__", "test_*.py", "test.*",
    "tests.*", "test-*.*", "*_test.*", "*_tests.*", "*-test.*", "*.test.*", "*.spec.*", "*_spec.*", "*Test.*",
    "*Tests.*",
)  # fmt: skip
SETTINGS = (
    "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "noxfile.py", "pyproject.toml", "setup.cfg",
    ".coveragerc", "mypy.ini", "ruff.toml", ".ruff.toml", ".flake8", "package.json", ".npmrc", "jest.config.*",
    "vitest.config.*", "vite.config.*", "playwright.config.*", "karma.conf.*", ".mocharc*", "eslint.config.*",
    ".eslintrc*", "tsconfig*.json", "Makefile", "justfile", "Taskfile.yml", "Rakefile", ".rspec", "phpunit.xml*",
    "Cargo.toml", ".golangci.*",
)  # fmt: skip
# These say what a run and its agents may do, so only a person accepts a change to them.
GUARDED = ("longpole.toml", ".claude/settings*.json", ".codex")

# A manifest has both dependencies, which work may change, and the check's settings.
_PACKAGE_SETTINGS = ("scripts", "jest", "mocha", "ava", "tap", "c8", "nyc", "eslintConfig", "config")
_SECTION = re.compile(r"^(?=\[+[\w\"' .:-]+\]+\s*(?:#.*)?$)", re.MULTILINE)
_DEPENDENCY_SECTION = re.compile(
    r"\[+(project|build-system|metadata|options|package|features|workspace|[^\]]*dependenc"
    r"|tool\.(poetry|uv|flit|setuptools|hatch\.build))"
)

_RUST_TEST = re.compile(r"#\[(?:[\w:]*test\w*\b|(cfg)\(.*\btest\b)")
_DOC_ASSERTION = re.compile(r"//[/!]\s*assert")
_NOT_OF_A_TEST = re.compile(r"(pub )?use |//|$")


def matches(path: str, globs: Iterable[str]) -> bool:
    """A glob matches a file, or a folder above it, at any depth. One with no slash stands for a single name."""
    patterns = (glob.replace("**/", "*").removeprefix("./").strip("/") for glob in globs)
    return any(
        fnmatch.fnmatchcase(f"/{path}/", f"*/{each}/*") if "/" in each else fnmatch.filter(path.split("/"), each)
        for each in patterns
    )


def named_by(check: str, prefix: str, git: Git, commit: str) -> list[str]:
    """The scripts that a check runs, itself or through a script of package.json."""
    with suppress(ValueError, LookupError, AttributeError, TypeError):
        if runs := re.search(r"\b(npm|yarn|pnpm|bun)\b", check):
            scripts = json.loads(git.maybe("cat-file", "blob", f"{commit}:{prefix}package.json") or "")["scripts"]
            check += "".join(f"; {text}" for name, text in scripts.items() if name in check[runs.end() :].split())
    program = r"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*(?:(?:sh|bash|node|python[\d.]*|ruby|tsx)\s+(?:-\S+\s+)*)?([\w./-]+)"
    return [posixpath.normpath(prefix + name) for name in re.findall(program, check)]


def as_they_were(
    git: Git, old: str, changes: Sequence[Change], globs: Sequence[str], scripts: Sequence[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """The edits that take back these changes to protected files, and the files whose change can weaken the check.

    A new test is taken back too, since it may need a helper as the work changed it. It weakens nothing.
    """
    edits, weakening = {}, []
    for change in changes:
        path = change.path
        if not (matches(path, globs) if globs else matches(path, TESTS + SETTINGS) or path in scripts):
            continue
        if (entry := _settings_of(git, change)) != change.new:
            edits[path] = entry
            if change.status != "A" or (matches(path, SETTINGS) and _has_tests(git, old, globs or TESTS)):
                weakening.append(path)
    return edits, weakening


def with_changed_tests_inside(git: Git, changes: Sequence[Change]) -> list[str]:
    """The Rust source files that have lost or changed a test. Those cannot be put back apart from their code."""
    sources = [each for each in changes if each.path.endswith(".rs") and not matches(each.path, TESTS)]
    before = {each.path: _tests_inside(git, each.old) for each in sources if each.status != "A"}
    if not any(before.values()):
        return []
    after = {each.path: _tests_inside(git, each.new) for each in sources if each.status != "D"}
    lost = Counter(chain(*before.values())) - Counter(chain(*after.values()))  # a test may move to another file
    return [path for path, parts in before.items() if lost & (Counter(parts) - Counter(after.get(path)))]


def _tests_inside(git: Git, entry: str) -> list[str]:
    """Each test as a whole, since an added `return` weakens it, and each line of the code that only tests use."""
    lines = (git.maybe("cat-file", "blob", entry.split()[1]) or "").splitlines()
    parts = [line.strip() for line in lines if _DOC_ASSERTION.match(line.lstrip())]
    for number, line in enumerate(lines):
        if found := _RUST_TEST.match(line.lstrip()):
            item = [each for each in _item(lines, number) if not _NOT_OF_A_TEST.match(each)]
            parts += item if found[1] else ["".join("".join(item).split())]
    return parts


def _item(lines: list[str], number: int) -> Iterator[str]:
    """The lines of the item with an attribute on this line, from its first attribute. Indentation shows its end."""
    depth = len(lines[number]) - len(lines[number].lstrip())
    while number and lines[number - 1].lstrip().startswith(("#[", "//")):
        number -= 1
    for line in lines[number:]:
        yield (text := line.strip())
        if text.endswith(("}", ";")) and len(line) - len(line.lstrip()) <= depth:
            return


def _has_tests(git: Git, commit: str, globs: Sequence[str]) -> bool:
    return any(matches(path, globs) for path in git.names("ls-tree", "-r", "--name-only", commit))


def _settings_of(git: Git, change: Change) -> str:
    """The file as it was. A manifest keeps its new dependencies."""
    name = posixpath.basename(change.path)
    if change.status != "M" or name not in ("package.json", "pyproject.toml", "setup.cfg", "Cargo.toml"):
        return change.old
    old, new = (git("cat-file", "blob", entry.split()[1]) + "\n" for entry in (change.old, change.new))
    try:
        text = _package(old, new) if name == "package.json" else _sections(old, new)
    except (ValueError, AttributeError):
        return change.old
    return change.new if text == new else f"{change.old.split()[0]} {git('hash-object', '-w', '--stdin', stdin=text)}"


def _package(old: str, new: str) -> str:
    before, after = (json.loads(text.removeprefix("\ufeff")) for text in (old, new))
    mixed = {key: value for key, value in after.items() if key not in _PACKAGE_SETTINGS}
    mixed |= {key: value for key, value in before.items() if key in _PACKAGE_SETTINGS}
    return new if mixed == after else json.dumps(mixed, indent=2)


def _sections(old: str, new: str) -> str:
    def split(text: str, *, dependencies: bool) -> list[str]:
        return [each.strip() for each in _SECTION.split(text) if bool(_DEPENDENCY_SECTION.match(each)) == dependencies]

    settings = split(old, dependencies=False)
    return new if settings == split(new, dependencies=False) else "\n".join(settings + split(new, dependencies=True))
