"""Real `longpole serve` processes on a real Postgres, and a terse client for them."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from functools import cache
from urllib.parse import quote

import httpx2
import psutil
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from longpole.store import migrations
from tests.support.forking import Forked

LONGPOLE = [sys.executable, "-m", "longpole"]
TOKEN = "the-admin-token-of-the-tests"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
# What every request that is written to a socket by hand needs.
RAW_HEADERS = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
# An owner's token must not land in the home folder of whoever runs the tests.
_STATE = tempfile.mkdtemp(prefix="longpole-state-")
atexit.register(shutil.rmtree, _STATE, ignore_errors=True)


def environment(**extra):
    """This process's environment, with the tests' token in place of the Longpole settings of whoever runs them."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LONGPOLE_")}
    # Hundreds of tests start Python afresh, and must not compile the package each time.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return inherited | {"LONGPOLE_TOKEN": TOKEN, "XDG_STATE_HOME": _STATE} | extra


def longpole(*args, expect=0, **env):
    """Runs the command in a forked process, and asserts its exit code. Gives what it printed, or else its error."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = Forked([*map(str, args)], environment(**env), err, out)
        try:
            code = process.wait(90)
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        assert code == expect, err.read()
        return (err if expect else out).read().strip()


def sql(url, query, params=None):
    with psycopg.connect(url, autocommit=True) as conn:
        cursor = conn.execute(query, params)
        return cursor.fetchall() if cursor.description else None


def empty_database(admin_url, template="template1"):
    name = f"test_{uuid.uuid4().hex[:12]}"
    sql(admin_url, f"CREATE DATABASE {name} TEMPLATE {template}")
    return make_conninfo(admin_url, dbname=name)


@cache
def _template(admin_url):
    migrations.upgrade(url := empty_database(admin_url))
    return conninfo_to_dict(url)["dbname"]


def new_database(admin_url):
    """One that has the tables, and no rows."""
    return empty_database(admin_url, _template(admin_url))


def cut_connections(url):
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    cut = [pid for pid, _ in sql(url, f"SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")]
    # That only sends a signal, and a request that beat it would rightly get a 503.
    eventually(lambda: not any(map(psutil.pid_exists, cut)))


def lock_waiters(url):
    return sql(url, "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()")


def eventually(check, seconds=10):
    """The first truthy result of `check`."""
    start = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - start
        assert waited < seconds, "it never came true"
        time.sleep(min(0.01 + waited / 10, 0.1))  # most checks are requests, which take time from what is awaited
    return result


class Server:
    """`longpole serve` on a free port. With `wait=False`, call `wait` before use.

    It is forked, unless it is `fresh`: to time a start, or to set how Python starts.
    """

    def __init__(self, database=None, *args, port=0, wait=True, fresh=False, **env):
        self.database = database
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed by stop()
        args = ["serve", "--port", str(port), *map(str, args)]
        env = environment(**env, **({"LONGPOLE_DATABASE_URL": database} if database else {}))
        if fresh:
            pipes = {"stdout": subprocess.PIPE, "stderr": self._log, "text": True}
            self.process = subprocess.Popen([*LONGPOLE, *args], env=env, start_new_session=True, **pipes)
        else:
            self.process = Forked(args, {name: str(value) for name, value in env.items()}, self._log)
        if wait:
            self.wait()

    def wait(self):
        found = re.search(r"http://\S+:(\d+)", self.process.stdout.readline())
        if not found:
            self.process.wait()
            log = self.log()
            self.stop()
            raise RuntimeError(log)
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def log(self):
        return os.pread(self._log.fileno(), 50_000_000, 0).decode()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(15)
        finally:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()
            self._log.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def graph(text, **fields):
    """Tasks from `"A B:A C:A,B"`. Keyword arguments give further fields by task id."""
    entries = (entry.partition(":") for entry in text.split())
    return [
        {"id": name, **({"depends_on": above.split(",")} if above else {}), **fields.get(name, {})}
        for name, _, above in entries
    ]


def ids(items):
    return [item["id"] for item in items]


def codes(explained):
    return [reason["code"] for reason in explained["reasons"]]


class Api:
    """Every call asserts its status: a success, or the one given as `expect`. The default plan is "p"."""

    def __init__(self, url, token=TOKEN):
        self.url = url
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx2.Client(base_url=url, headers=headers, timeout=90, trust_env=False, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def call(self, method, path, body=None, *, expect=None, headers=None, **params):
        sent = {"content": body} if isinstance(body, bytes) else {"json": body}
        reply = self.http.request(method, path, params=params or None, headers=headers, **sent)
        assert reply.status_code == expect if expect else reply.is_success, f"{reply.status_code} {reply.text[:2000]}"
        return reply.json() if "json" in reply.headers.get("content-type", "") else reply.text

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.call("PUT", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.call("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.call("DELETE", path, **options)

    def sign_in(self, link, **options):
        """Spend a link as the sign-in page does, and send the session's token from now on."""
        reply = self.post("/sign-in", {"token": link.partition("code=")[2].partition("#")[0]}, **options)
        if "session" in reply:
            self.http.headers["Authorization"] = f"Bearer {reply['session']}"
        return reply.get("session")

    def pages(self, path, field, **params):
        found, cursor = [], {}
        while True:
            page = self.get(path, **params, **cursor)
            found += page[field]
            if not page["next_cursor"]:
                return found
            cursor = {"cursor": page["next_cursor"]}

    def plan(self, tasks, id="p", expect=201, **fields):
        tasks = graph(tasks) if isinstance(tasks, str) else tasks
        return self.post("/plans", {"id": id, "tasks": tasks, **fields}, expect=expect)

    def dispatch(self, plan="p", *, key=None, expect=None, **fields):
        headers = {"Idempotency-Key": key} if key else None
        return self.post("/dispatch", {"plan": plan, **fields}, headers=headers, expect=expect)

    def take(self, limit=1, plan="p", **fields):
        return self.dispatch(plan, limit=limit, **fields)["tasks"]

    def on(self, job, verb, expect=None, **fields):
        """Call `outcome`, `heartbeat` or `delegate` with a job's lease."""
        path = f"/plans/{quote(job['plan'], safe='')}/tasks/{quote(job.get('task') or job['id'], safe='')}/{verb}"
        return self.post(path, {"lease": job["lease"], **fields}, expect=expect)

    def report(self, job, status="succeeded", **fields):
        return self.on(job, "outcome", status=status, **fields)

    def act(self, task, verb, plan="p", expect=None, **fields):
        return self.post(f"/plans/{plan}/tasks/{task}/{verb}", fields, expect=expect)

    def task(self, task, plan="p"):
        return self.get(f"/plans/{plan}/tasks/{task}")

    def statuses(self, plan="p"):
        return {task["id"]: task["status"] for task in self.pages(f"/plans/{plan}/tasks", "tasks", page_size=1000)}

    def explain(self, plan="p", **params):
        """The explanation, with its tasks also under `by_id`."""
        found = self.get(f"/plans/{plan}/explain", **params)
        return found | {"by_id": {task["id"]: task for task in found["tasks"]}}

    def events(self, plan="p"):
        return self.pages(f"/plans/{plan}/events", "events", page_size=1000)

    def drain(self, plan="p", limit=1, **fields):
        """Finish all that can run. Returns the ids in the order of dispatch."""
        order, jobs = [], []
        while True:
            outcomes = [{"lease": job["lease"], "status": "succeeded"} for job in jobs]
            if not (jobs := self.take(limit, plan, outcomes=outcomes, **fields)):
                return order
            order += ids(jobs)
