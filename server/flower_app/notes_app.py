"""fedmeta's two apps, with a team's own data loader."""

import sqlite3
from collections import defaultdict
from contextlib import closing

from flwr.app import Context

from fedmeta.deploy.apps import client_app, server_app


def notes_by_patient(context: Context) -> list[list[str]]:
    notes = defaultdict(list)
    with closing(sqlite3.connect(str(context.node_config["database"]))) as database:
        for patient, text in database.execute("SELECT patient, text FROM notes ORDER BY rowid"):
            notes[patient].append(text)
    return list(notes.values())


server = server_app
client = client_app(notes_by_patient)
