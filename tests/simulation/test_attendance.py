from collections import Counter

import pytest

import fedmeta
from fedmeta.privacy.ledger import read_spending
from fedmeta.runs.execution import open_run
from fedmeta.runs.folder import RunFolder
from fedmeta.runs.preparation import prepare
from fedmeta.simulation.pool import InProcessPool
from tests.support import run_tiny, tiny

ABSENCES = {"availability": {"online": 0.5, "dropout": 0.3}, "client.max_participations": 3, "client.steps": 1}


def charged(folder):
    return {each.client: each.participations for each in read_spending(folder / "ledger.sqlite")}


class ForgetfulPool(InProcessPool):
    """Loses the first round's replies after their clients have trained, as a dying worker may."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.trained = folder, Counter()

    def train(self, arguments):
        for delivery in arguments[1]:
            client = delivery.client
            self.trained[client] += 1
            assert self.trained[client] <= charged(self.folder)[client]
        return self._worker.deliver(*arguments)

    def map(self, method, calls, *, large_results, redo=None):
        for arguments in calls:
            replies = self.train(arguments)
            if arguments[1][0].metadata.group_id != "1":
                yield replies
            elif again := redo(arguments):
                yield self.train(again)


@pytest.mark.parametrize("protect", ["task_global", "global"])
@pytest.mark.parametrize("allowed", [1, 2])
def test_with_secret_noise_a_redo_is_charged_first_and_a_spent_client_counts_as_zero(tmp_path, protect, allowed):
    settings = {"seed": None, "privacy.protect": [protect], "client.max_participations": allowed, "server.cohort": 99}
    pool = ForgetfulPool(tmp_path)
    with open_run(prepare(tiny(settings)), RunFolder(tmp_path)) as opened:
        result = opened.finish(pool, fedmeta.Observer())
    roster, (first, *later) = result.metrics["groups"]["training"], result.history
    assert charged(tmp_path) == pool.trained == dict.fromkeys(first["cohort"], allowed)
    assert (first["updates"], first["redone"], first["lost"]) == (
        (roster, roster, 0) if allowed == 2 else (0, 0, roster)
    )
    assert not any(entry["cohort"] for entry in later)
    assert result.history[-1]["epsilon"][protect] == result.guarantees[protect].epsilon
    assert first["epsilon"]["task_global"] == result.guarantees.task_global.epsilon


@pytest.mark.parametrize("protect", ["task_global", "global"])
def test_drop_outs_stay_charged_and_offline_clients_are_not(tmp_path, caplog, protect):
    settings = ABSENCES | {"privacy.protect": [protect], "server.rounds": 3, "server.cohort": 60, "data.clients": 100}
    result = run_tiny(tmp_path, settings)
    asked, summary = Counter(client for entry in result.history for client in entry["cohort"]), result.metrics
    assert charged(tmp_path) == asked
    assert summary["client_updates"] + summary["dropped_out"] == asked.total()
    assert summary["dropped_out"] / asked.total() == pytest.approx(0.3, abs=0.1)
    assert summary["client_updates"] == pytest.approx(fedmeta.plan(tiny(settings)).client_updates, rel=0.2)
    assert result.guarantees == prepare(tiny(settings | {"availability": None})).guarantees
    assert ("global privacy requires" if protect == "global" else "budget left over") in summary["stopped"]
    assert "counts as zero" not in caplog.text


def test_changed_availability_is_refused_on_resuming(tmp_path):
    run_tiny(tmp_path, ABSENCES)
    with pytest.raises(fedmeta.InputError, match=r"availability\.dropout was 0\.3"):
        run_tiny(tmp_path, ABSENCES | {"availability.dropout": 0.0}, resume=True)
