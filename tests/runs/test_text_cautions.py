import pytest

from fedmeta.runs.preparation import prepare
from fedmeta.tasks.scoreboard import scoreboard
from tests.support import chatter, own_file, run_tiny, tiny

TEXTS = chatter(records=60)


def settings_of(folder, texts):
    public = own_file(folder / "public.jsonl", chatter(seed=1))["data.source"]
    data = own_file(folder / "chat.jsonl", texts) | {"data.public": public, "data.public_fraction": None}
    return data | {"evaluation.clients": 5}


@pytest.mark.parametrize("group", ["test", "training"])
def test_unknown_words_are_measured_on_held_out_clients_alone(tmp_path, group):
    plain = prepare(tiny(settings_of(tmp_path, TEXTS)))
    odd = {each: [f"{line} zebra okapi" for line in TEXTS[each]] for each in getattr(plain.federation, group)}
    added = set(prepare(tiny(settings_of(tmp_path, TEXTS | odd))).warnings) - set(plain.warnings)
    assert len(added) == (group == "test")
    assert all(each.startswith("33% of the held-out words") and "data.private_vocabulary" in each for each in added)


def test_the_run_says_that_copies_were_not_scored_in_no_publishable_file(tmp_path):
    result = run_tiny(tmp_path / "run", settings_of(tmp_path, {client: 2 * each for client, each in TEXTS.items()}))
    assert result.metrics["scored_words"] == 0
    assert any(each.startswith("100% of the held-out words are not scored") for each in result.metrics["warnings"])
    for name in ("privacy.json", "tokenizer.json", "model.safetensors"):
        assert b"not scored" not in (result.folder / name).read_bytes()


def test_scores_on_chinese_are_named_as_those_of_characters(tmp_path):
    texts = {client: [f"我们今天{first}{last}" for first in "去到" for last in "吃喝玩看"] for client in TEXTS}
    board = scoreboard(run_tiny(tmp_path / "run", own_file(tmp_path / "chat.jsonl", texts)).metrics)
    assert (board.title, board.unit) == ("Next-character accuracy", "characters")
    assert "word" not in board.reading
