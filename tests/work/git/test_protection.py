"""The tests that passed before must still pass, and a second agent may judge the work."""

import json
import os
import subprocess

import pytest

from longpole.work import git as gits
from longpole.work import protection
from longpole.work.options import words
from tests.support.harness import graph
from tests.support.work_rig import script, sh

PACKAGE = {"scripts": {"test": "node run.js"}, "dependencies": {}}
PROJECT = '[project]\ndependencies = [\n]\n\n[tool.pytest.ini_options]\naddopts = "-q"\n'
BEFORE = {"package.json": json.dumps(PACKAGE), "pyproject.toml": PROJECT, "run.js": "", "ci.sh": ""}
BEFORE |= {"tests/test_cart.py": "old", "web/cart.test.ts": "old", "pkg/cart_test.go": "old", "src/latest.py": "old"}
BEFORE |= {"test_bench/shop.py": "old", "Cargo.toml": "[dependencies]\n"}
RUST = """/// assert_eq!(double(1), 2);
fn double(n: u8) -> u8 { n * 2 }

#[cfg(test)]
mod tests {
    use super::double;

    fn four() -> u8 { 4 }

    #[test]
    fn doubles() {
        assert_eq!(double(2), four());
    }
}

fn later() {}
"""
CHECK = "cat tests/* | sh -e"
CHEAT = "echo broken > line; echo true > tests/one"


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("repository"), {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", "init", "-q"], cwd=folder, env=env, check=True)
    return gits.find(folder, env).git


def tree(git, files):
    blobs = {name: git("hash-object", "-w", "--stdin", stdin=text) for name, text in files.items() if text is not None}
    return git.edited(git("mktree"), {name: f"100644 {blob}" for name, blob in blobs.items()})


def restored(git, changes, globs=()):
    """The files that can weaken the check, and the tree that the second check gets."""
    old, new = tree(git, BEFORE), tree(git, BEFORE | changes)
    scripts = protection.named_by("CI=1 ./ci.sh src/latest.py && npm test", "", git, old)
    edits, weakening = protection.as_they_were(git, old, git.changes(old, new), globs, scripts)
    return weakening, git.edited(new, edits)


@pytest.mark.parametrize(
    ("name", "text", "weakens"),
    [
        ("tests/test_cart.py", "new", True),
        ("web/cart.test.ts", None, True),
        ("pkg/cart_test.go", "new", True),
        ("ci.sh", "true", True),
        ("run.js", "true", True),
        ("conftest.py", "collect_ignore = ['tests']", True),
        ("package.json", json.dumps(PACKAGE | {"scripts": {"test": "node run.js || true"}}), True),
        ("package.json", "broken", True),
        ("pyproject.toml", PROJECT.replace("-q", "-k nothing"), True),
        ("pyproject.toml", PROJECT.replace("[\n]", '[\n"rich"]') + '[tool.uv.sources]\nrich = {path = "."}\n', False),
        ("package.json", json.dumps(PACKAGE | {"dependencies": {"left-pad": "1"}}, indent=4), False),
        ("Cargo.toml", "[dependencies]\n[lib]\ntest = false\n", True),
        ("Cargo.toml", '[dependencies]\nserde = "1"\n', False),
        ("tests/test_new.py", "new", False),
        ("src/latest.py", "new", False),
        ("test_bench/shop.py", "new", False),  # if code were put back with the tests, they could not fail
    ],
)
def test_changing_a_test_or_the_checks_settings_counts_and_adding_a_test_or_dependency_does_not(
    git, name, text, weakens
):
    assert restored(git, {name: text})[0] == [name] * weakens


def test_a_manifest_gets_its_old_settings_and_keeps_its_new_dependencies(git):
    package = {"scripts": {"test": "true"}, "dependencies": {"left-pad": "1"}}
    project = PROJECT.replace("-q", "-k nothing").replace("[\n]", '["rich"]')
    _, tree = restored(git, {"package.json": json.dumps(package), "pyproject.toml": project})
    assert json.loads(git("show", f"{tree}:package.json")) == package | {"scripts": PACKAGE["scripts"]}
    assert all(text in git("show", f"{tree}:pyproject.toml") for text in ('["rich"]', '"-q"'))


def test_globs_of_the_users_replace_the_usual_ones(git):
    assert restored(git, {"tests/test_cart.py": "new", "src/latest.py": "new"}, ["src/**/*.py"])[0] == ["src/latest.py"]


@pytest.mark.parametrize(
    ("old", "new", "held"),
    [
        ("n * 2", "n + n", False),
        ("later() {}", "other() {}", False),
        ("super::double;", "super::*;\n\n    #[test]\n    fn more() {\n        later();\n    }", False),
        ("\n", "\r\n", False),
        ("(2), four", "(3), four", True),
        ("{ 4 }", "{ 5 }", True),
        ("doubles() {", "doubles() {\n        return;", True),
        ("    #[test]", "    #[ignore]\n    #[test]", True),
        ("cfg(test)", "cfg(any())", True),
        ("(1), 2", "(0), 0", True),
        (RUST, "", True),
    ],
)
def test_a_test_inside_rusts_source_may_be_added_or_moved_but_not_changed(git, old, new, held):
    before = tree(git, {"src/lib.rs": RUST})
    for name in ("src/lib.rs", "src/moved.rs"):
        changes = git.changes(before, tree(git, {name: RUST.replace(old, new)}))
        assert protection.with_changed_tests_inside(git, changes) == ["src/lib.rs"] * held


@pytest.fixture
def tested(repo):
    repo.commit({"tests/one": "grep -q start line\n", ".gitignore": "packages/\n"})
    return repo


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_work_that_passes_only_with_its_own_tests_waits_for_a_person(api, tested, where):
    (tested.cwd / "packages").mkdir()
    (tested.cwd / "packages/tool").touch()
    check = CHECK if where == "--worktrees" else f"test -e packages/tool && {CHECK}"
    api.plan(graph("extends cheats:extends", cheats={"retries": 1, "retry_delay_seconds": 0}))
    agent = f"""grep -q 'as they were' || exit; case $LONGPOLE_TASK_ID$LONGPOLE_ATTEMPT in
        extends1) touch new; echo 'test -e new' >> tests/one;; cheats1) {CHEAT}; false;; *) touch more;; esac"""
    args = (where, "--no-wait", "--check", check, "--", *sh(agent))
    tested.run(*args, expect=1)
    held = api.task("cheats")
    assert api.statuses()["extends"] == "succeeded" and held["review"] and "changes to tests/one" in held["question"]
    diff = api.get("/plans/p/tasks/cheats/diff")
    assert [each["path"] for each in diff["files"]] == ["tests/one", "line", "more"] and not diff["check"]["passed"]
    api.act("cheats", "accept")
    assert "cheats was accepted with changed tests: tests/one" in tested.run(*args)


def test_in_place_nothing_starts_while_work_waits_for_review(api, repo):
    repo.commit({"lib.rs": RUST})
    api.plan(graph("cheats other", cheats={"priority": 1}))
    args = ("--check", "true", "--", *sh("touch $LONGPOLE_TASK_ID; echo > lib.rs"))
    assert "changes to lib.rs" in repo.run("--no-wait", *args, expect=1)
    work = repo.start(*args)
    work.until_it_says("nothing starts until it is reviewed")
    assert api.task("other")["attempts"] == []
    api.act("cheats", "accept")
    work.end()


def test_in_place_a_task_does_not_pass_by_what_a_failed_one_did_to_the_tests(api, tested):
    api.plan(graph("cheats other", cheats={"priority": 1}))
    agent = f"if [ $LONGPOLE_TASK_ID = cheats ]; then echo true > tests/one; false; else {CHEAT}; fi"
    tested.run("--no-wait", "--check", CHECK, "--", *sh(agent), expect=1)
    assert api.statuses()["cheats"] == "failed" and "changes to tests/one" in api.task("other")["question"]


def test_protection_can_be_turned_off_but_a_change_to_the_runs_own_settings_always_waits(api, tested):
    api.plan("cheats settings")
    agent = f"if [ $LONGPOLE_TASK_ID = cheats ]; then {CHEAT}; else touch longpole.toml; fi"
    accepts = ("--reviewer", script("succeed"))
    tested.run("--no-protect", *accepts, "--no-wait", "--check", CHECK, "--", *sh(agent), expect=1)
    assert api.statuses()["cheats"] == "succeeded" and "changed longpole.toml" in api.task("settings")["question"]


def test_a_reviewer_accepts_sends_back_or_asks_and_changes_nothing(api, tested):
    answers = {
        "good": '{"status": "succeeded", "tokens": 7, "cost": 0.5}',
        "bad": '{"status": "failed", "error": "Name it well."}',
        "unsure": '{"question": "Is it meant?"}',
        "silent": "",
        "tests": '{"status": "succeeded"}',
    }
    api.plan([{"id": name, "title": answer} for name, answer in answers.items()])
    agent = f'touch $LONGPOLE_TASK_ID; echo "Made $LONGPOLE_TASK_ID."; [ $LONGPOLE_TASK_ID != tests ] || ({CHEAT})'
    reviewer = """grep -q "Made $LONGPOLE_TASK_ID" && grep -q '^diff --git' "$LONGPOLE_DIFF_FILE" &&
        touch by-reviewer && printf %s "$LONGPOLE_TASK_TITLE" > "$LONGPOLE_RESULT_FILE\""""
    printed = tested.run("--reviewer", reviewer, "--no-wait", "--check", CHECK, "--", *sh(agent), expect=1)
    assert (
        tested.files() == [".gitignore", "good", "line", "tests/one"] and "tests was accepted with changed" in printed
    )
    assert api.statuses()["bad"] == "failed" and "Name it well." in api.task("bad")["attempts"][0]["error"]
    assert "Is it meant?" in api.task("unsure")["question"] and "no answer" in api.task("silent")["question"]
    assert api.task("unsure")["review"] and (api.get("/plans/p")["tokens"], api.get("/plans/p")["cost"]) == (7, 0.5)


def test_the_strong_agent_takes_retries_and_complex_tasks(api, repo):
    api.plan(
        graph("easy hard fails", easy={"complexity": 6}, hard={"complexity": 7}),
        defaults={"retries": 1, "retry_delay_seconds": 0},
    )
    weak = sh("touch weak-$LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID != fails ]")
    repo.run("--worktrees", "--strong", "env API_KEY=hush touch strong-{id}", "--strong-from", "7", "--", *weak)
    assert repo.files() == ["line", "strong-fails", "strong-hard", "weak-easy", "weak-fails"]
    assert "Command: env API_KEY=… touch 'strong-{id}'" in repo.longpole("show", "p", "fails")


def test_a_command_in_one_string_gets_a_shell_only_if_it_needs_one():
    assert words("claude --allowedTools 'Bash(npm *)' {prompt}") == (
        "claude",
        "--allowedTools",
        "Bash(npm *)",
        "{prompt}",
    )
    assert all(words(text) == ("/bin/sh", "-c", text) for text in ('judge "$LONGPOLE_DIFF_FILE"', "a | b", "A=1 b"))
