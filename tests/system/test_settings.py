"""Settings, and what is said of one that is wrong."""

import pytest

from longpole.settings import ServiceSettings, SettingsError


def test_an_option_wins_over_its_variable_and_an_empty_variable_is_unset(monkeypatch):
    for name, value in {"PORT": "tcp://10.0.0.1:80", "HOST": "", "MAX_TASKS": "9", "TOKEN": " secret\n"}.items():
        monkeypatch.setenv(f"LONGPOLE_{name}", value)
    settings = ServiceSettings.load(port=0, host=None)
    assert (settings.port, settings.host, settings.max_tasks, settings.token) == (0, "127.0.0.1", 9, "secret")
    with pytest.raises(SettingsError, match="LONGPOLE_PORT"):
        ServiceSettings.load()


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg", "postgresql+asyncpg"])
def test_a_url_may_name_a_driver(scheme):
    assert ServiceSettings.load(database_url=f"{scheme}://db/x").database_url == "postgresql://db/x"


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgresql://me:hunter2@db/x?sslmode=require&pgbouncer=true", "`pgbouncer`"),
        ("postgresql://me:hunter2@db/x?ssl=true&schema=public", "no connection parameter `schema`"),
        ("postgresql://me:a/b?hunter2=c@db/x", "not of the form"),
        ("mysql://me:hunter2@db/x", "not of the form"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(monkeypatch, url, said):
    monkeypatch.setenv("LONGPOLE_DATABASE_URL", url)
    with pytest.raises(SettingsError, match=f"LONGPOLE_DATABASE_URL: .*{said}") as caught:
        ServiceSettings.load()
    assert "hunter2" not in str(caught.value)
