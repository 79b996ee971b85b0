"""A coordinator that sends one site the test's own requests, and writes down its replies."""

import json
from pathlib import Path

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import ServerApp
from safetensors.numpy import load

app = ServerApp()


@app.main()
def ask(grid, context):
    path = Path(context.run_config["requests"])
    job = json.loads(path.read_text())
    (node,) = (each.node_id for each in grid.get_nodes() if each.name == job["site"])
    size, messages = job["parameters"], []
    for name, config in job["requests"].items():
        weights = ArrayRecord({"weights": Array("float32", (size,), job["encoding"], bytes(4 * size))})
        messages.append(
            Message(RecordDict({"config": ConfigRecord(config), "model": weights}), node, "train", group_id=name)
        )
    answers = {}
    for reply in grid.send_and_receive(messages, timeout=120):
        answers[reply.metadata.group_id] = (
            reply.error.reason
            if reply.has_error()
            else load(reply.content["update"]["safetensors"].data)["/whole"].ravel().tolist()
        )
    path.with_name("partial").write_text(json.dumps(answers))
    path.with_name("partial").rename(path.with_name("answers.json"))
