import os
import socket

import pytest

from tests.classification.conftest import encoder_of  # noqa: F401
from tests.pretrained.conftest import base, base_of  # noqa: F401

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def no_host_is_asked(monkeypatch):
    """Libraries swallow a failure to connect, so the attempts are counted."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert attempts == []
