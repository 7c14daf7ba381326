"""The client library. It needs nothing of the service or the command line."""

from longpole.client.calls import Client
from longpole.client.connection import DEFAULT_URL, Refused, Unreachable, path
from longpole.client.lease import Lease, Stopped

__all__ = ["DEFAULT_URL", "Client", "Lease", "Refused", "Stopped", "Unreachable", "path"]
