"""Both apps, for Flower to load: `server_app` in any deployment, and `client_app` on a stock SuperNode."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from flwr.app import Context, Message, MessageType
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedmeta.client.app import hiding_failures
from fedmeta.deploy.coordinator.run import coordinate
from fedmeta.deploy.logs import show_logs
from fedmeta.deploy.site.app import Site, log_failure
from fedmeta.deploy.site.personalizing import personalizing_afterwards
from fedmeta.protocol.masking import SECURE_STAGES
from fedmeta.protocol.study import WORDS

server_app = ServerApp()


@server_app.main()
def _run_study(grid: Grid, context: Context) -> None:
    show_logs()
    coordinate(grid, context)


def client_app(load: Callable[[Context], Iterable[str | Sequence[str]]] | None = None) -> ClientApp:
    """A site whose folder is the node's `site` setting.

    `load(context)` takes the place of the policy's data file. It gives one item for each person, oldest first: a
    text, or all of that person's texts.
    """

    def answer(message: Message, context: Context) -> Message:
        show_logs()
        path, loader = Path(str(context.node_config["site"])), partial(load, context) if load else None
        site = Site(path, loader, for_one_message=True)
        with personalizing_afterwards(site, expects_a_model=message.metadata.message_type == MessageType.EVALUATE):
            return site.client_app()(message, context)

    app = ClientApp()
    for register in (app.query(), app.query(WORDS), *map(app.train, SECURE_STAGES), app.evaluate()):
        register(hiding_failures(answer, log_failure))
    return app
