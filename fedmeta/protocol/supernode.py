"""Takes a SuperNode's tasks in place of `flower-superexec`, which would run the server's code. For Flower 1.42."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NoReturn, Protocol

import httpx
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import SubStatus
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from fedmeta.protocol.local_calls import LocalClient

_POLL_SECONDS = 0.5
# A SuperNode starts once its runner is healthy, and is refused for up to a minute after it was killed.
_PATIENCE_SECONDS = 120.0

logger = logging.getLogger("fedmeta.site")


class Supervisor(Protocol):
    """What a runner does around its messages."""

    def report(self, problem: str | None) -> None:
        """Why the runner cannot work, or None if it can."""

    def answering(self) -> AbstractContextManager[None]:
        """Lasts from taking a task until its reply is handed over."""

    def idle(self) -> None:
        """There was no task."""


class _DroppedError(Exception):
    """The rest of a task's message will never come."""


class _Queue(LocalClient, RuntimeHttpClient):
    """The secret gets a task's token, and the token gets everything else."""

    def __init__(self, address: str, secret: bytes, report: Callable[[str | None], None]) -> None:
        signing = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        super().__init__(f"http://{address}", interceptors=[signing])
        self._address, self._report = address, report
        self._silent_since: float | None = None

    def acquire(self) -> str:
        """Empty if there is no task."""
        try:
            token = self.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])).token
        except httpx.HTTPStatusError as error:
            self._report(self._refusal(error.response))
        except httpx.HTTPError as error:
            self._note_silence(f"cannot reach the SuperNode at {self._address} ({error})")
        else:
            self._silent_since = None
            self._report(None)
            return token
        return ""

    def _refusal(self, response: httpx.Response) -> str:
        if response.status_code == httpx.codes.UNAUTHORIZED:
            return f"the SuperNode at {self._address} refuses this runner's secret; start both with the same file"
        return f"{self._address} answers with HTTP {response.status_code}, in place of a SuperNode's tasks"

    def _note_silence(self, cause: str) -> None:
        if self._silent_since is None:
            self._silent_since = time.monotonic()
            logger.info("%s; waiting for it to start", cause)
        elif time.monotonic() - self._silent_since >= _PATIENCE_SECONDS:
            self._report(f"{cause}. Read its log, then run `docker compose restart`")


class _Task(LocalClient, RuntimeHttpClient):
    """A SuperNode drops a download when its run ends, but leaves the task, which would wait for over an hour.

    It takes one message at a time and hands out its oldest task first, so a later task is the proof of that.
    """

    def __init__(self, address: str, token: str, acquire: Callable[[], str]) -> None:
        super().__init__(f"http://{address}", interceptors=[RuntimeTokenHttpInterceptor(token)])
        self.next_token = ""
        self._acquire, self._acquiring = acquire, threading.Lock()

    def PullObject(self, request: PullObjectRequest) -> PullObjectResponse:
        response = super().PullObject(request)
        if not response.object_available:
            with self._acquiring:  # Flower pulls a message's parts in threads.
                self.next_token = self.next_token or self._acquire()
            if self.next_token:
                raise _DroppedError
        return response

    def beat(self) -> bool:
        with suppress(httpx.HTTPError):  # If the SuperNode is gone, handing over the reply will say so.
            self.SendTaskHeartbeat(SendTaskHeartbeatRequest())
        return True


def serve_tasks(address: str, secret: bytes, app: ClientAppCallable, supervisor: Supervisor) -> NoReturn:
    """Answer every message of the SuperNode at `address` with `app`, until the supervisor raises."""
    with _Queue(address, secret, supervisor.report) as queue:
        next_token = ""
        while True:
            if token := next_token or queue.acquire():
                with supervisor.answering(), _Task(address, token, queue.acquire) as task:
                    try:
                        _answer(task, app)
                    except Exception:
                        # The task is left to lapse, and the SuperNode then tells the server so in its own fixed words.
                        logger.exception("could not exchange a message with the SuperNode")
                next_token = task.next_token
            else:
                supervisor.idle()
                time.sleep(_POLL_SECONDS)


def _answer(task: _Task, app: ClientAppCallable) -> None:
    heartbeat = HeartbeatSender(task.beat)
    heartbeat.start()
    try:
        # The rest is the run and its bundle of code, which is never unpacked.
        message, context, *_ = pull_task_input(task)
        push_message(task, app(message, context), context)
        push_task_output(task, context=None, sub_status=SubStatus.COMPLETED, details="")
    except _DroppedError:
        # If it lapsed, its error reply would put every later reply one message behind.
        push_task_output(task, context=None, sub_status=SubStatus.FAILED, details="")
    finally:
        heartbeat.stop()
