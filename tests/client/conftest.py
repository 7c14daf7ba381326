import pytest

import longpole
from tests.support.harness import TOKEN


@pytest.fixture
def client(api, monkeypatch):
    """A client of the shared server, which Worker then finds through the environment too."""
    monkeypatch.setenv("LONGPOLE_URL", api.url)
    monkeypatch.setenv("LONGPOLE_TOKEN", TOKEN)
    with longpole.Client() as client:
        yield client
