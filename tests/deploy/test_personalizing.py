"""A site personalizes its final model where no reply waits for it."""

import json
import multiprocessing
from contextlib import closing

import psutil
import pytest
from flwr.app import MessageType

from fedmeta.deploy.site.app import Site
from fedmeta.deploy.site.personalizing import Personalizer
from fedmeta.privacy.guarantees import Ancestor, Total
from fedmeta.privacy.provenance import UNKNOWN, Provenance
from fedmeta.protocol.internals import FIRST_NODE_ID, simulated_context
from fedmeta.protocol.study import attach_provenance
from fedmeta.runs.lineage.marks import model_mark, tokenizer_mark
from tests.deploy.processes import wait_for

pytestmark = pytest.mark.slow


def test_the_receipt_is_empty_and_reads_no_record(hospital, monkeypatch):
    site = hospital()
    assert site.trains()
    monkeypatch.setattr(Site, "records", property(lambda _: pytest.fail("the records were read")))
    assert dict(site.ask(kind=MessageType.EVALUATE).content) == {}
    assert {path.name for path in (site.path / "models/first").iterdir()} == {"model.safetensors", "tokenizer.json"}


@pytest.mark.parametrize("sent", [None, Provenance.of(Ancestor(trials=1, task_global=Total(epsilon=2.0, delta=1e-5)))])
def test_the_stored_files_carry_their_guarantees_and_the_personalized_model_has_none(hospital, sent):
    site = hospital()
    assert site.trains()
    message, folder = site.request(kind=MessageType.EVALUATE), site.path / "models/first"
    if sent:
        attach_provenance(message.content, sent)
    assert site.app(message, simulated_context(FIRST_NODE_ID)).has_content()
    site.site.personalize("first")
    assert model_mark(folder / "model.safetensors").provenance == (sent or UNKNOWN)
    assert "no_guarantee" in model_mark(folder / "personalized/model.safetensors").provenance.reasons
    assert [tokenizer_mark(each) for each in folder.rglob("tokenizer.json")] == [Provenance.of()] * 2


def test_it_stands_still_for_every_message_and_goes_on_after_a_restart(hospital, clock):
    site = hospital()
    assert site.trains()
    scores = site.path / "models/first/scores.json"
    with closing(Personalizer(site.site)) as personalizer:
        with personalizer.paused():
            assert site.trains(kind=MessageType.EVALUATE)
        personalizer.go_on()
        assert personalizer.process is None
        clock.sleep(5)
        personalizer.go_on()
        process = psutil.Process(personalizer.process.pid)
        with personalizer.paused():
            wait_for(lambda: process.status() == psutil.STATUS_STOPPED, "it to stop")
            assert site.trains(round_=2)
        personalizer.go_on()
        assert process.status() == psutil.STATUS_STOPPED
        clock.sleep(5)
        personalizer.go_on()
        wait_for(lambda: process.status() != psutil.STATUS_STOPPED, "it to go on")
    assert not scores.exists()

    site.restart()
    with closing(Personalizer(site.site)) as personalizer:
        personalizer.go_on()
        assert personalizer.process.wait(600) == 0
        personalizer.go_on()
        assert personalizer.process is None
    assert json.loads(scores.read_text())["scored_words"] == 2 * 3 * 5


def test_a_failure_is_logged_once_and_stops_nothing(hospital, caplog, capfd):
    site = hospital()
    assert site.trains()
    assert site.trains(kind=MessageType.EVALUATE)
    (site.path / "notes.jsonl").unlink()
    with closing(Personalizer(site.site)) as personalizer:
        personalizer.go_on()
        personalizer.process.wait(600)
        for _ in range(2):
            personalizer.go_on()
            assert personalizer.process is None
    assert caplog.text.count("a restart tries it again") == 1
    assert "notes.jsonl" in capfd.readouterr().err
    assert site.trains(round_=2)


@pytest.mark.parametrize("kind", [MessageType.EVALUATE, MessageType.QUERY], ids=["at once", "after a restart"])
def test_a_stock_node_answers_before_its_loader_runs(hospital, kind):
    site, answered = hospital(), multiprocessing.get_context("fork").Event()
    assert site.trains()
    if kind != MessageType.EVALUATE:
        assert site.trains(kind=MessageType.EVALUATE)

    def load(context):
        assert answered.wait(60)
        return ["a b c"] * 5

    assert site.ask_a_stock_node(load, kind=kind).has_content()
    answered.set()
    wait_for((scores := site.path / "models/first/scores.json").exists, "the scores", seconds=600)
    assert json.loads(scores.read_text())["scored_words"] == 2 * 3
