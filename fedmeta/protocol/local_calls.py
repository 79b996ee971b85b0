"""Flower's HTTP clients, for calls within a machine."""

import os
from typing import Any
from unittest.mock import patch

from flwr.supercore.protobuf.client import ProtobufClient


class LocalClient(ProtobufClient):
    """It never uses the proxy that the environment names, and it opens a connection for each call."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # Flower takes no option for this, and httpx reads the environment once.
        with patch.dict(os.environ, no_proxy="*"):
            super().__init__(*arguments, **options)
        # Both ends drop an idle connection after five seconds, so a call after about that long could be lost.
        self._client.headers["Connection"] = "close"
