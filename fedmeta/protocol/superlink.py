"""The SuperLink's Control API: which nodes may connect, and which runs go on. For Flower 1.42."""

import hashlib
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import Status, SubStatus
from flwr.common.serde import user_config_from_proto, user_config_to_proto
from flwr.proto import control_pb2 as api
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.constant import NodeStatus
from flwr.supercore.control import ControlHttpClient

from fedmeta.errors import FedmetaError
from fedmeta.protocol.local_calls import LocalClient

RunConfig = Mapping[str, bool | float | int | str]


class Node(NamedTuple):
    name: str
    id: int
    status: str
    public_key: bytes

    @property
    def is_revoked(self) -> bool:
        return self.status == NodeStatus.UNREGISTERED


class RunState(NamedTuple):
    id: int
    config: RunConfig
    is_over: bool
    failure: str | None


class SuperLink:
    def __init__(self, client: ControlHttpClient) -> None:
        self._client = client

    def nodes(self) -> list[Node]:
        found = self._client.ListNodes(api.ListNodesRequest()).nodes_info
        return sorted(Node(node.name, node.node_id, node.status, node.public_key) for node in found)

    def register(self, name: str, public_key: bytes) -> None:
        self._client.RegisterNode(api.RegisterNodeRequest(public_key=public_key, name=name))

    def revoke(self, node: Node) -> None:
        self._client.UnregisterNode(api.UnregisterNodeRequest(node_id=node.id))

    def submit(self, manifest: bytes, config: RunConfig) -> None:
        """The bundle is the manifest alone, which names installed code."""
        bundle, _ = build_fab_from_files({"pyproject.toml": manifest})
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        self._client.StartRun(api.StartRunRequest(fab=fab, override_config=user_config_to_proto(dict(config))))

    def runs(self) -> list[RunState]:
        """The latest ones, newest first."""
        states = []
        for run in sorted(self._client.ListRuns(api.ListRunsRequest()).run_dict.values(), key=lambda r: r.pending_at):
            is_over, ending = run.status.status == Status.FINISHED, run.status.sub_status
            failure = (run.status.details or ending) if is_over and ending != SubStatus.COMPLETED else None
            states.append(RunState(run.run_id, user_config_from_proto(run.override_config), is_over, failure))
        return states[::-1]

    def log(self, run: RunState) -> str:
        """What the ServerApp has printed so far, which the SuperLink's own log leaves out."""
        with closing(self._client.StreamLogs(api.StreamLogsRequest(run_id=run.id))) as pieces:
            return next((piece.log_output for piece in pieces), "")

    def stop(self, run: RunState) -> None:
        self._client.StopRun(api.StopRunRequest(run_id=run.id))


class _Control(LocalClient, ControlHttpClient):
    pass


@contextmanager
def connect(address: str, authority: Path) -> Iterator[SuperLink]:
    client = _Control(f"https://{address}", verify=ssl.create_default_context(cafile=authority))
    try:
        with client:
            yield SuperLink(client)
    except httpx.HTTPStatusError as error:
        raise FedmetaError(f"the SuperLink at {address} refused: {error.response.text}") from None
    except httpx.TransportError as error:
        raise FedmetaError(
            f"cannot reach the SuperLink at {address} ({error}). Its Control API is not published, so run this "
            "command beside it: docker compose exec superlink fedmeta deploy ..."
        ) from None
