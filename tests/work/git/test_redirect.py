"""Commands in a worktree use its code, however the environment points into the checkout."""

import subprocess
import sys

import pytest

from tests.support.work_rig import sh

# As setuptools writes it for a package that is not alone in its folder.
FINDER = """
import sys
from importlib.util import spec_from_file_location
class Finder:
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {init!r}) if name == "shop" else None
sys.meta_path.append(Finder)
"""


@pytest.fixture
def site(repo):
    """The site-packages of an active virtual environment, in a project with src/shop."""
    repo.commit({"src/shop/__init__.py": "", "src/shop/old.py": "", ".gitignore": ".venv\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.cwd / ".venv"], check=True)
    repo.env |= {"PATH": f"{repo.cwd}/.venv/bin:{repo.env['PATH']}", "VIRTUAL_ENV": f"{repo.cwd}/.venv"}
    return next(repo.cwd.glob(".venv/lib/python*/site-packages"))


@pytest.mark.parametrize("way", ["pth", "finder", "link", "variable"])
def test_python_imports_the_worktrees_code(api, repo, site, way):
    source, python = repo.cwd / "src", "python"
    if way == "pth":
        (site / "shop.pth").write_text(f"{source}\n")
        python = "PYTHONPATH=. python"
    elif way == "finder":
        (site / "finder.py").write_text(FINDER.format(init=f"{source}/shop/__init__.py"))
        (site / "shop.pth").write_text("import finder\n")
    elif way == "link":
        (site / "shop").symlink_to(source / "shop")
    else:
        repo.env["PYTHONPATH"] = str(source)
    api.plan("adds breaks deletes")
    agent = f"""case $LONGPOLE_TASK_ID in
        adds) touch src/shop/new.py; echo 'from shop import new' > src/shop/old.py; {python} -c 'import shop.new';;
        breaks) echo 'def (' > src/shop/old.py;;
        deletes) rm src/shop/old.py;;
    esac"""
    repo.run("--worktrees", "--check", f"{python} -c 'import shop.old'", "--", *sh(agent), expect=1)
    assert api.statuses() == {"adds": "succeeded", "breaks": "failed", "deletes": "failed"}


def test_variables_and_programs_lead_to_the_worktree_unless_only_the_checkout_has_the_path(api, repo):
    for name in ("bin/tool", "cli"):
        repo.commit({name: "#!/bin/sh\necho old\n"})
        (repo.cwd / name).chmod(0o755)
    repo.git("commit", "-qam", "Make them programs")
    (repo.cwd / "data").write_text("untracked\n")
    (linked := repo.out / "bin").mkdir()
    (linked / "linked").symlink_to(repo.cwd / "cli")
    (repo.out / "alias").symlink_to(repo.cwd)
    repo.env["PATH"] = f"{repo.cwd}/bin:{linked}:{repo.env['PATH']}"
    repo.env |= {"DATA": f"{repo.cwd}/data", "FLAGS": f"-x --root={repo.cwd}/bin", "ALIAS": f"{repo.out}/alias/line"}
    (repo.out / "modules/@shop").mkdir(parents=True)
    (repo.out / "modules/@shop/bin").symlink_to(repo.cwd / "bin")
    repo.env["NODE_PATH"] = f"{repo.out}/modules"
    api.plan("A")
    edit = "for f in bin/tool cli; do printf '#!/bin/sh\\necho new\\n' > $f; done; echo new > line"
    use = 'tool; linked; cat "$ALIAS"; "${FLAGS#*=}/tool"; "${NODE_PATH%%:*}/@shop/bin/tool"; cat "$DATA"'
    repo.run("--worktrees", "--", *sh(f"{edit}; ({use}) > seen"))
    assert repo.git("show", "longpole/p:seen").split() == ["new"] * 5 + ["untracked"]


def test_a_check_that_names_the_checkout_is_refused(api, repo):
    api.plan("A")
    refusal = repo.run("--worktrees", "--check", f"grep start '{repo.cwd}/line'", "--", "true", expect=2)
    assert "write the path as line" in refusal
