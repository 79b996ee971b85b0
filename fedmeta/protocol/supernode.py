"""Takes a SuperNode's tasks in place of `flower-superexec`, which would run the server's code. For Flower 1.42."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import httpx
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import SubStatus
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_POLL_SECONDS = 0.5

logger = logging.getLogger("fedmeta.site")


class _DroppedError(Exception):
    """The rest of a task's message will never come."""


class _Task(RuntimeHttpClient):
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
        with suppress(httpx.HTTPError):
            self.SendTaskHeartbeat(SendTaskHeartbeatRequest())
        return True


def serve_tasks(address: str, app: ClientAppCallable, after_each: Callable[[], None]) -> NoReturn:
    """Answer every message of the SuperNode at `address` with `app`, until `after_each` raises."""
    with RuntimeHttpClient(f"http://{address}") as supernode:
        next_token = ""
        while True:
            if token := next_token or _acquire(supernode):
                with _Task(address, token, partial(_acquire, supernode)) as task:
                    try:
                        _answer(task, app)
                    except Exception:
                        # The task is left to lapse, and the SuperNode then tells the server so in its own fixed words.
                        logger.exception("could not exchange a message with the SuperNode")
                next_token = task.next_token
                after_each()
            else:
                time.sleep(_POLL_SECONDS)


def _acquire(supernode: RuntimeHttpClient) -> str:
    try:
        return supernode.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])).token
    except httpx.HTTPError:  # It starts after the runner, and may restart at any time.
        return ""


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
