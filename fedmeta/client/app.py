"""The Flower app that trains on one client's records."""

from functools import lru_cache, partial

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedmeta.client.host import Host
from fedmeta.protocol.arrays import to_tensor
from fedmeta.protocol.internals import error_reply
from fedmeta.protocol.messages import read_request, write_update
from fedmeta.protocol.plan import Plan
from fedmeta.training.flat import unflatten
from fedmeta.training.trainer import Trainer

# An exception's own text can quote a record, and Flower would forward it.
FAILURE_TEXT = "the client did not train"


def build_client_app(host: Host) -> ClientApp:
    app = ClientApp()

    @lru_cache(maxsize=1)
    def trainer_for(plan: Plan) -> Trainer:
        return Trainer(plan.task, plan.training, host.gradients)

    def answer(message: Message, context: Context) -> Message:
        request = read_request(message)
        client, records = host.data.load(context, request.plan)
        allowance = host.gate.admit(client, request.plan, request.round)
        trainer = trainer_for(request.plan)
        start = to_tensor(request.weights, "float32", tuple(trainer.model.weights.shape))
        update = trainer.update(start, records, allowance, partial(host.keys.stream, request.round, client))
        return Message(write_update(unflatten(update, trainer.model.layout)), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        try:
            return answer(message, context)
        except Exception as error:
            host.on_failure(error)
            return error_reply(message, FAILURE_TEXT)

    return app
