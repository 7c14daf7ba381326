import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from socket import socket
from urllib.parse import quote

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from longpole.store.backup import BackupError, backup, restore
from longpole.store.embedded import binaries, postgres
from tests.support.harness import Api, Server, empty_database, sql

SCHEMA = """
    CREATE SCHEMA longpole;
    CREATE TYPE longpole.status AS ENUM ('ready', 'done');
    CREATE TABLE longpole.alembic_version (version_num text PRIMARY KEY);
    CREATE TABLE longpole.clock (frozen timestamptz);
    CREATE TABLE longpole.plan (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL);
    CREATE TABLE longpole.task (plan bigint REFERENCES longpole.plan, status longpole.status, output jsonb);
    CREATE INDEX ON longpole.task (plan) WHERE status = 'ready';
    CREATE VIEW longpole.ready AS SELECT * FROM longpole.task WHERE status = 'ready';
    CREATE FUNCTION longpole.percent() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN '100%s'; END $$;
    INSERT INTO longpole.alembic_version VALUES ('first');
    INSERT INTO longpole.clock VALUES (NULL);
"""
NAMES = ["plain", "\\.", "a\n\\.\nb\r", "tab\t計画 🙂", "-- %s", "SET transaction_timeout = 0;", ""]
PASSWORD = "s3cr@t/ 'word%"
POSTGRES_15 = Path("/usr/lib/postgresql/15/bin")


def fill(url):
    with psycopg.connect(url) as connection:
        connection.execute(SCHEMA)
        connection.cursor().executemany("INSERT INTO longpole.plan (name) VALUES (%s)", zip(NAMES))
        connection.execute("INSERT INTO longpole.task SELECT 1, 'ready', to_jsonb(n) FROM generate_series(1, 1234) n")
    return url


def contents(url):
    tables = ["alembic_version", "clock", "plan", "task", "ready", "percent()"]
    return {table: sql(url, f"SELECT * FROM longpole.{table}") for table in tables}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("backup")) as url:
        yield url


@pytest.fixture(scope="module")
def source(server):
    url = fill(empty_database(server))
    sql(url, "CREATE TABLE public.not_ours AS SELECT 1")
    return url


@pytest.fixture(scope="module")
def file(source, tmp_path_factory):
    file = tmp_path_factory.mktemp("my backups") / "longpole.dump"
    backup(source, file)
    return file


@pytest.fixture
def target(server):
    return empty_database(server)


def test_a_restore_brings_back_rows_sequences_and_constraints(source, file, target):
    restore(target, file)
    assert contents(target) == contents(source)
    assert sql(target, "INSERT INTO longpole.plan (name) VALUES ('next') RETURNING id") == [(len(NAMES) + 1,)]
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        sql(target, "INSERT INTO longpole.task (plan) VALUES (999)")


def test_other_schemas_are_neither_copied_nor_touched(file, target):
    sql(target, "CREATE TABLE public.theirs AS SELECT 7")
    restore(target, file)
    assert sql(target, "SELECT *, to_regclass('public.not_ours') FROM public.theirs") == [(7, None)]


def test_a_backup_is_one_private_file(file):
    assert list(file.parent.iterdir()) == [file]
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_backup_never_overwrites(source, tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(BackupError, match="exists already"):
        backup(source, tmp_path / "taken")
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_database_without_longpole_is_not_backed_up(target, tmp_path):
    with pytest.raises(BackupError, match="no Longpole tables"):
        backup(target, tmp_path / "dump")


def test_a_failed_backup_leaves_no_file(source, tmp_path):
    sql(source, "CREATE ROLE stranger LOGIN")
    with pytest.raises(BackupError, match="permission denied"):
        backup(make_conninfo(source, user="stranger"), tmp_path / "dump")
    assert list(tmp_path.iterdir()) == []


def test_a_freshly_migrated_schema_is_replaced(source, file, target):
    sql(target, SCHEMA + "UPDATE longpole.alembic_version SET version_num = 'second'")
    restore(target, file)
    assert contents(target) == contents(source)


def test_a_service_that_was_only_started_leaves_nothing_in_the_way_of_a_restore(server, target, tmp_path):
    with Server(empty_database(server)) as old, Api(old.url) as api:
        api.plan("A")
        backup(old.database, tmp_path / "dump")
    Server(target, LONGPOLE_TOKEN="", XDG_STATE_HOME=str(tmp_path)).stop()
    assert sql(target, "SELECT name FROM longpole.tokens") == [("owner",)]
    restore(target, tmp_path / "dump")
    assert sql(target, "SELECT id FROM longpole.plans") == [("p",)]


def test_a_role_that_owns_only_the_schema_can_restore(source, file, target):
    sql(target, "CREATE ROLE tenant LOGIN; CREATE SCHEMA longpole AUTHORIZATION tenant")
    url = make_conninfo(target, user="tenant")
    sql(url, SCHEMA.replace("CREATE SCHEMA longpole;", ""))
    restore(url, file)
    assert contents(url) == contents(source)


def test_a_restore_refuses_a_database_with_data_even_if_it_arrives_meanwhile(file, target):
    sql(target, SCHEMA)
    with psycopg.connect(target) as writer:
        writer.execute("INSERT INTO longpole.plan (name) VALUES ('precious')")

        def commit_once_the_restore_waits():
            deadline = time.monotonic() + 10
            while not sql(target, "SELECT 1 FROM pg_locks WHERE NOT granted") and time.monotonic() < deadline:
                time.sleep(0.01)
            writer.commit()

        committer = threading.Thread(target=commit_once_the_restore_waits)
        committer.start()
        with pytest.raises(BackupError, match="already holds Longpole data"):
            restore(target, file)
        committer.join()
    assert sql(target, "SELECT name FROM longpole.plan") == [("precious",)]


def test_a_restore_does_not_drop_the_users_own_view(file, target):
    sql(target, SCHEMA + "CREATE VIEW public.report AS SELECT name FROM longpole.plan")
    with pytest.raises(BackupError, match="view report"):
        restore(target, file)


@pytest.mark.parametrize("kept", [0, 100, -50])
def test_a_truncated_backup_changes_nothing(file, target, tmp_path, kept):
    sql(target, SCHEMA)
    before = contents(target)
    (tmp_path / "cut").write_bytes(file.read_bytes()[:kept])
    with pytest.raises(BackupError, match="Cannot restore"):
        restore(target, tmp_path / "cut")
    assert contents(target) == before


def test_a_dump_of_something_else_is_refused(source, target, tmp_path):
    subprocess.run([binaries() / "pg_dump", "-Fc", "-n", "public", "-f", tmp_path / "x", source], check=True)
    with pytest.raises(BackupError, match="not a backup of Longpole"):
        restore(target, tmp_path / "x")


@pytest.mark.parametrize("operation", [backup, restore])
@pytest.mark.parametrize("password", ["hunter2", "x@hunter2", "x/hunter2", "hunter2%zz", "hunter2 x"])
def test_no_error_quotes_the_password(operation, password, tmp_path):
    with pytest.raises(BackupError) as caught:
        operation(f"postgresql://me:{password}@/db?host={quote(str(tmp_path))}", tmp_path / "dump")
    assert "hunter2" not in str(caught.value)


@contextmanager
def postgres_15():
    """An external server as people have them: an older version, with a password and TLS."""
    nobody = pwd.getpwnam("nobody")
    account = {"user": nobody.pw_uid, "group": nobody.pw_gid} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket() as probe:
        if account:
            shutil.chown(folder, **account)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **account}
        Path(folder, "password").write_text(PASSWORD)
        Path(folder, "password").chmod(0o644)
        initdb = "-D data -U me -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        subprocess.run([POSTGRES_15 / "initdb", *initdb.split()], check=True, **options)
        certificate = "openssl req -x509 -nodes -subj /CN=test -keyout data/server.key -out data/server.crt"
        subprocess.run(certificate.split(), check=True, **options)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        url = f"postgresql://me:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        arguments = f"-D data -h 127.0.0.1 -p {port} -k . -l"
        with subprocess.Popen([POSTGRES_15 / "postgres", *arguments.split()], **options) as process:
            try:
                while psycopg.pq.PGconn.ping(url.encode()) != psycopg.pq.Ping.OK:
                    assert process.poll() is None
                    time.sleep(0.02)
                yield url
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def external():
    if not (POSTGRES_15 / "postgres").exists() or not shutil.which("openssl"):
        pytest.skip("needs Debian's postgresql-15 and openssl")
    with postgres_15() as url:
        yield url


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_data_moves_to_postgres_15_and_back(external, source, file, target, tmp_path, monkeypatch, sslmode):
    monkeypatch.setenv("PATH", str(POSTGRES_15))
    url = make_conninfo(empty_database(external), sslmode=sslmode)
    restore(url, file)
    backup(url, tmp_path / "dump")
    restore(target, tmp_path / "dump")
    assert contents(url) == contents(target) == contents(source)


def test_a_backup_never_drops_tls_silently(external, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BackupError, match=r"no TLS.*pg_dump 15 or later on the PATH"):
        backup(fill(empty_database(external)), tmp_path / "dump")


def test_a_later_pg_dump_is_used_only_with_a_pg_restore_that_reads_it(external, target, tmp_path, monkeypatch):
    """These stand in for a later release: the file's seventh byte is the minor version of its format."""
    set_version = 'printf "\\{:o}" | /bin/dd of="{}" bs=1 seek=6 conv=notrunc 2>/dev/null'

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    install("pg_dump", f'{POSTGRES_15}/pg_dump "$@" && {set_version.format(99, "$6")}')
    monkeypatch.setenv("PATH", str(tmp_path))
    url, dump = fill(empty_database(external)), tmp_path / "dump"
    with pytest.raises(BackupError, match=r"(?s)unsupported version.*put its pg_restore on the PATH"):
        backup(url, dump)
    assert not dump.exists()

    older = f'for last; do :; done; /bin/cp "$last" "$0.copy"; {set_version.format(14, "$0.copy")}'
    but_last = 'for each; do shift; [ "$each" = "$last" ] || set -- "$@" "$each"; done'
    install("pg_restore", f'{older}; {but_last}; exec {binaries()}/pg_restore "$@" "$0.copy"')
    backup(url, dump)
    restore(target, dump)
    assert contents(target) == contents(url)


def test_the_password_stays_off_the_command_line(external, tmp_path, monkeypatch):
    recorder = tmp_path / "pg_dump"
    recorder.write_text(f'#!/bin/sh\necho "$@" > "$0.arguments"\nexec {POSTGRES_15}/pg_dump "$@"\n')
    recorder.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    backup(fill(empty_database(external)), tmp_path / "dump")
    arguments = (tmp_path / "pg_dump.arguments").read_text()
    assert "127.0.0.1" in arguments
    assert "s3cr" not in arguments
