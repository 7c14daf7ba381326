"""Settings, and what is said of one that is wrong."""

import pytest

from longpole.settings import ServiceSettings, SettingsError
from tests.support.harness import Server, eventually, new_database


def test_an_option_wins_over_its_variable_and_an_empty_variable_is_unset(monkeypatch):
    for name, value in {"PORT": "tcp://10.0.0.1:80", "HOST": "", "PREPARE": "off", "TOKEN": " secret\n"}.items():
        monkeypatch.setenv(f"LONGPOLE_{name}", value)
    settings = ServiceSettings.load(port=0, host=None)
    assert (settings.port, settings.host, settings.prepare, settings.token) == (0, "127.0.0.1", False, "secret")
    with pytest.raises(SettingsError, match="LONGPOLE_PORT"):
        ServiceSettings.load()


@pytest.mark.parametrize("setting", ["database_url", "listen_url"])
@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg", "postgresql+asyncpg"])
def test_a_url_may_name_a_driver(setting, scheme):
    assert getattr(ServiceSettings.load(**{setting: f"{scheme}://db/x"}), setting) == "postgresql://db/x"


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgresql://me:hunter2@db/x?sslmode=require&pgbouncer=true", "`pgbouncer`.*LONGPOLE_PREPARE=off"),
        ("postgresql://me:hunter2@db/x?ssl=true&schema=public", "no connection parameter `schema`"),
        ("postgresql://me:a/b?hunter2=c@db/x", "not of the form"),
        ("mysql://me:hunter2@db/x", "not of the form"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(monkeypatch, url, said):
    monkeypatch.setenv("LONGPOLE_LISTEN_URL", url)
    with pytest.raises(SettingsError, match=f"LONGPOLE_LISTEN_URL: .*{said}") as caught:
        ServiceSettings.load()
    assert "hunter2" not in str(caught.value)


def test_a_listener_that_cannot_connect_or_hears_nothing_says_so(postgres, database):
    urls = {"connection failed": f"{database} dbname=missing", "did not arrive": new_database(postgres)}
    for said, url in urls.items():
        with Server(database, LONGPOLE_LISTEN_URL=url) as server:
            eventually(lambda said=said, server=server: said in server.log())
