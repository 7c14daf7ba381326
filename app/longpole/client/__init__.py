"""The client library. It needs nothing of the service or the command line."""

from longpole.client.calls import Client
from longpole.client.connection import DEFAULT_URL, path
from longpole.client.errors import Refused, Stopped, Unreachable
from longpole.client.lease import Lease

__all__ = ["DEFAULT_URL", "Client", "Lease", "Refused", "Stopped", "Unreachable", "path"]
