"""The Flower app that trains on one client's records."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod

from fedmeta.client.host import Host
from fedmeta.protocol.arrays import to_tensor
from fedmeta.protocol.internals import error_reply
from fedmeta.protocol.messages import SparseRows, Update, read_request, write_update
from fedmeta.protocol.plan import Plan
from fedmeta.training.flat import Layout, unflatten
from fedmeta.training.participation import Change
from fedmeta.training.trainer import Trainer

# An exception's own text can quote a record, and Flower would forward it.
FAILURE_TEXT = "the client did not train"


def build_client_app(host: Host, mods: Sequence[Mod] = ()) -> ClientApp:
    app = ClientApp(mods=list(mods))

    @lru_cache(maxsize=1)
    def trainer_for(plan_json: str) -> Trainer:
        plan = Plan.model_validate_json(plan_json)
        return Trainer(plan.task, plan.training, host.gradients, host.plugins, host.on_failure)

    def answer(message: Message, context: Context) -> Message:
        request = read_request(message)
        client, records = host.data.load(context, request.plan)
        allowance = host.gate.admit(client, request.plan, request.round)
        trainer = trainer_for(request.plan.model_dump_json())
        start = to_tensor(request.weights, "float32", tuple(trainer.model.weights.shape))
        change = trainer.update(start, records, allowance, partial(host.keys.stream, request.round, client))
        return Message(write_update(_as_update(change, trainer.model.layout)), reply_to=message)

    app.train()(hiding_failures(answer, host.on_failure))
    return app


def hiding_failures(answer: ClientAppCallable, on_failure: Callable[[Exception], None]) -> ClientAppCallable:
    """Whatever `answer` raises goes to `on_failure`, and the server gets fixed text."""

    def guarded(message: Message, context: Context) -> Message:
        try:
            return answer(message, context)
        except Exception as error:
            on_failure(error)
            return error_reply(message, FAILURE_TEXT)

    return guarded


def _as_update(change: Change, layout: Layout) -> Update:
    dense = unflatten(change.flat, layout)
    return {**dense, **{name: SparseRows(rows, dense[name][rows]) for name, rows in change.rows.items()}}
