import json
import tomllib

import pytest

import fedmeta
from tests.sharing.scenarios import SHARED
from tests.support import chatter, own_file
from tests.sweep.sweeps import TEXT, sweep_tiny

pytestmark = pytest.mark.slow

UNSET = TEXT | SHARED | dict.fromkeys(["model.warm_start", "server.cohort", "client.max_participations"])


def trials_of(folder):
    return [tomllib.loads(path.read_text()) for path in sorted(folder.glob("trials/*/scenario.toml"))]


def test_own_and_shared_noise_get_the_same_start_and_resume_with_it(tmp_path):
    sweep_tiny(tmp_path, {"grid": {"privacy.secure_aggregation": [False, True]}}, UNSET)
    before = trials_of(tmp_path)
    assert [("secure_aggregation" in each["privacy"], each["model"]["warm_start"]) for each in before] == [
        (False, True),
        (True, True),
    ]
    max(tmp_path.glob("trials/*/summary.json")).unlink()
    fedmeta.sweep(out=tmp_path, resume=True)
    assert trials_of(tmp_path)[1] | {"simulation": None} == before[1] | {"simulation": None}


def test_a_lost_round_is_not_taken_for_divergence(tmp_path):
    dropping = {"availability.dropout": 0.15, "server.rounds": 10, "client.max_participations": 10}
    sweep_tiny(tmp_path, {"grid": {"client.windows": [1]}}, TEXT | SHARED | dropping)
    assert '"updates": 0' in (tmp_path / "trials" / "0001" / "metrics.jsonl").read_text()
    assert json.loads((tmp_path / "sweep.json").read_text())["trials"][0]["score"] is not None


def test_a_sweep_on_public_clients_never_starts_from_their_text(tmp_path):
    data = own_file(tmp_path / "rows.jsonl", chatter(clients=60))
    sweep_tiny(tmp_path / "sweep", {"clients": "public", "grid": {"client.windows": [1, 2]}}, UNSET | data)
    assert [each["model"]["warm_start"] for each in trials_of(tmp_path / "sweep")] == [False, False]


def test_a_protocol_tries_only_the_optimizer_that_can_share(tmp_path):
    sweep_tiny(tmp_path, {"protocol": "A", "grid": {"client.learning_rate": [1.0]}}, UNSET | {"client.batch_size": 8})
    assert [each["client"]["optimizer"] for each in trials_of(tmp_path)] == ["sgd"] * 3
