import json

import pytest

from fedmeta.data.federation.loading import load_federation
from fedmeta.data.settings import DataSettings


@pytest.fixture
def write_rows(tmp_path):
    def write(rows, name="rows.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return str(path)

    return write


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def load_file():
    """Loads a file without privacy, so that every client trains and every word is known."""

    def load(path, **settings):
        settings = DataSettings(source=str(path), min_records=0, **settings)
        return load_federation(settings, protected=False, hold_out_clients=False)

    return load


@pytest.fixture
def spell():
    """A client's records as strings."""

    def spell(federation, client):
        records = federation.records(client)
        targets = (records[index : index + 1].windows[:, 1:].ravel() for index in range(len(records)))
        return [" ".join(federation.vocabulary.word(token) for token in ids if token >= 0) for ids in targets]

    return spell


@pytest.fixture
def read(load_file, spell):
    """Every client's records as strings."""

    def read(path, **settings):
        federation = load_file(path, **settings)
        return {client: spell(federation, client) for client in federation.training}

    return read
