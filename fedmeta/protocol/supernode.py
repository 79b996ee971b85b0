"""Takes a SuperNode's tasks in place of `flower-superexec`, which would run the server's code. For Flower 1.42."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import httpx
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_POLL_SECONDS = 0.5

logger = logging.getLogger("fedmeta.site")


def serve_tasks(address: str, app: ClientAppCallable, after_each: Callable[[], None]) -> NoReturn:
    """Answer every message of the SuperNode at `address` with `app`, until `after_each` raises."""
    with RuntimeHttpClient(f"http://{address}") as supernode:
        while True:
            if token := _acquire(supernode):
                try:
                    answer_task(address, token, app)
                except Exception:
                    # The task is left to lapse, and the SuperNode then tells the server so in its own fixed words.
                    logger.exception("could not exchange a message with the SuperNode")
                after_each()
            else:
                time.sleep(_POLL_SECONDS)


def _acquire(supernode: RuntimeHttpClient) -> str:
    try:
        return supernode.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])).token
    except httpx.HTTPError:  # It starts after the runner, and may restart at any time.
        return ""


def answer_task(address: str, token: str, app: ClientAppCallable) -> None:
    with RuntimeHttpClient(f"http://{address}", interceptors=[RuntimeTokenHttpInterceptor(token)]) as task:

        def beat() -> bool:
            with suppress(httpx.HTTPError):
                task.SendTaskHeartbeat(SendTaskHeartbeatRequest())
            return True

        heartbeat = HeartbeatSender(beat)
        heartbeat.start()
        try:
            # The rest is the run and its bundle of code, which is never unpacked.
            message, context, *_ = pull_task_input(task)
            push_message(task, app(message, context), context)
            push_task_output(task, context=None, sub_status=SubStatus.COMPLETED, details="")
        finally:
            heartbeat.stop()
