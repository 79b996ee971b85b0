# ruff: noqa: RUF001
import gzip
import shutil
import sys

import pytest
import safetensors.torch
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import fedmeta
from fedmeta.cli.suggestion_tables import show_suggestions
from fedmeta.data.text.own_files import MOST_CHARACTERS
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.runs.model_file import save_model
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import seeded_model
from tests.support import chatter, contents, own_file, run_tiny

WORDS = ["[UNK]", "[START]", "red", "green", "blue", "cat", "dog", "runs", "sleeps"]
WINDOW, PHRASE = 3, "red cat sleeps"
SIZES = {"embedding": 8, "hidden": 8, "layers": 1}


def published(folder, vocabulary=None, **model):
    """The two files that a site receives, with weights so large that every word of the context counts."""
    vocabulary = vocabulary or Vocabulary.build([f"{word} " * (9 - rank) for rank, word in enumerate(WORDS[2:])], 9)
    task = NextWordTask(
        model=SIZES | model, vocabulary=vocabulary.size, window=WINDOW, unknown_id=vocabulary.unknown_id
    )
    module, random = seeded_model(task, seed=0), torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(std=0.5, generator=random)
    save_model(folder / "model.safetensors", task, module)
    (folder / "tokenizer.json").write_text(vocabulary.to_json())
    return module


def chances(suggestions):
    return {each.word: each.chance for each in suggestions}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = own_file(folder / "chat.jsonl", chatter()) | {"client.learning_rate": 0.1, "evaluation.steps": 60}
    return run_tiny(folder / "run", settings).folder


@pytest.mark.parametrize("model", [{}, {"name": "transformer"}, {"predicted_words": 5}], ids=str)
@pytest.mark.parametrize(
    ("text", "context"),
    [
        ("", "[START]"),
        (" ?! ", "[START]"),
        ("Red, CAT ", "[START] red cat"),
        ("red zebra", "[START] red [UNK]"),
        ("[START] cat", "[START] [UNK] cat"),
        ("red cat runs", "runs"),
        ("red cat runs blue dog", "runs blue dog"),
        ("dog " * 3000 + "cat", "dog cat"),
    ],
    ids=range(8),
)
def test_the_chances_are_those_of_a_plain_forward_pass(tmp_path, model, text, context):
    module = published(tmp_path, **model)
    plain = module(torch.tensor([[WORDS.index(word) for word in context.split()]]))[0, -1].softmax(0).tolist()
    expected = dict(zip(WORDS[2:], plain[2:], strict=False))
    found = fedmeta.suggest(tmp_path, text, count=100)
    assert chances(found.meta) == pytest.approx(expected, rel=1e-4)
    assert list(chances(found.meta)) == sorted(expected, key=expected.get, reverse=True)
    assert fedmeta.suggest(tmp_path / "model.safetensors", text, count=2).meta == found.meta[:2]
    assert found.personalized is None


def test_unknown_words_are_named_once_as_they_were_typed(run):
    assert fedmeta.suggest(run, "Zebra, red \ufb01sh Zebra").unknown_words == ["Zebra", "\ufb01sh"]


def test_personalizing_lifts_a_repeated_phrase_in_a_copy_and_writes_nothing(run):
    before = contents(run.parent)
    with torch.no_grad():
        suggester = fedmeta.Suggester(run, personalize=[PHRASE] * 20 + ["zebra"])
    for text, word in (("", "red"), ("red", "cat"), ("red cat", "sleeps")):
        found = suggester.suggest(text, 7)
        assert found.meta == fedmeta.suggest(run, text, count=7).meta
        assert found.personalized[0].word == word
        assert found.personalized[0].chance > 2 * chances(found.meta)[word]
    assert suggester.coverage == (61, 60)
    assert contents(run.parent) == before


def test_the_runs_own_settings_personalize_and_else_the_defaults(run, tmp_path):
    def personalized(folder, overrides=None):
        return fedmeta.suggest(folder, "red", personalize=[PHRASE], overrides=overrides).personalized

    for name in ("model.safetensors", "tokenizer.json"):
        shutil.copy(run / name, tmp_path)
    own = {"evaluation.steps": 60, "evaluation.learning_rate": 0.5, "evaluation.batch_size": 16}
    assert personalized(run) == personalized(tmp_path, own) != personalized(tmp_path)


FILES = {
    "windows.txt": b"\xef\xbb\xbfred cat\r\n\r\nblue dog\r\n",
    "no-ending": b"red cat\nblue dog",
    "packed.log.gz": gzip.compress(b"red cat\nblue dog\n"),
    "table.CSV": b"client;Text\nann;red cat\nann;blue dog\n",
    "rows.jsonl": b'{"text": "red cat"}\n{"text": "blue dog"}\n',
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_what_its_rows_do(run, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    from_rows = fedmeta.suggest(run, "red", personalize=["red cat", "blue dog"])
    assert fedmeta.suggest(run, "red", personalize=tmp_path / name) == from_rows


def test_a_file_is_read_as_the_keys_say(run, tmp_path):
    (tmp_path / "mine.txt").write_text("ann\tred cat\nann\tblue dog\n", encoding="utf-16")
    saved = {"data.encoding": "utf-16", "data.header": False, "data.text_column": 2}
    from_rows = fedmeta.suggest(run, "red", personalize=["red cat", "blue dog"])
    assert fedmeta.suggest(run, "red", personalize=tmp_path / "mine.txt", overrides=saved) == from_rows


BAD_FILES = {
    "holds no word, so": b"",
    "holds no word,": b"... !\n\n",
    "no word that the model can predict": b"zebra",
    "line 2: the text is not UTF-8": b"red\ncaf\xe9",
    "line 1: the text is not UTF-8": "red".encode("utf-16"),
    "longer than the limit": (b"red " * 250 + b"\n") * (MOST_CHARACTERS // 1000),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_file_that_cannot_be_learned_is_refused(run, tmp_path, cause):
    (tmp_path / "mine.txt").write_bytes(BAD_FILES[cause])
    with pytest.raises(fedmeta.InputError, match=rf"mine\.txt.*{cause}"):
        fedmeta.Suggester(run, personalize=tmp_path / "mine.txt")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"personalize": "absent.txt"}, "cannot read absent.txt"),
        ({"count": 0}, "at least 1"),
        ({"text": "caf\udce9"}, "not UTF-8"),
        ({"overrides": {"evaluation.steps": 1}}, "needs --personalize"),
        ({"personalize": [PHRASE], "overrides": {"model.hidden": 1}}, "model.hidden has no effect"),
        ({"personalize": [PHRASE], "overrides": {"evaluation.learning_rate": 3e38}}, "personalization diverged"),
    ],
)
def test_bad_options_are_refused(run, options, cause):
    with pytest.raises(fedmeta.InputError, match=cause):
        fedmeta.suggest(run, **{"text": "red"} | options)


def test_a_folder_that_holds_no_one_model_of_words_is_refused(run, tmp_path):
    def refused(folder, cause):
        with pytest.raises(fedmeta.InputError, match=cause):
            fedmeta.suggest(folder, "red")

    refused(tmp_path / "absent", "there is no run folder")
    refused(tmp_path, r"holds no model\.safetensors")
    for study, runs in {"compared": ["local", "none"], "swept": [f"trials/000{each}" for each in range(6)]}.items():
        for each in runs:
            shutil.copytree(run, tmp_path / study / each)
    refused(tmp_path / "compared", r"choose among \S+compared/local, \S+compared/none$")
    refused(tmp_path / "swept", r"choose among \S+trials/0000, .* and 2 more")

    damaged = tmp_path / "compared" / "local"
    (damaged / "tokenizer.json").write_text(Vocabulary.build(["red"], 9).to_json())
    refused(damaged, "is another model's")
    (damaged / "tokenizer.json").unlink()
    refused(damaged, "cannot read the tokenizer")
    safetensors.torch.save_file({"weight": torch.zeros(1)}, damaged / "model.safetensors")
    refused(damaged, "not a model that this fedmeta can load")
    (damaged / "model.safetensors").unlink()
    refused(damaged, "has not finished")

    convex = {"data": {"source": "quadratic", "clients": 20, "records": 10}, "server": {"rounds": 1, "cohort": 2}}
    quick = {"simulation.workers": 0, "evaluation.clients": 0}
    refused(fedmeta.run(convex, overrides=quick, out=tmp_path / "convex").folder, "quadratic task")


SUBWORDS = {
    "bytes": (models.BPE, trainers.BpeTrainer, pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()),
    "wordpiece": (models.WordPiece, trainers.WordPieceTrainer, pre_tokenizers.Whitespace(), decoders.WordPiece()),
    "metaspace": (models.BPE, trainers.BpeTrainer, pre_tokenizers.Metaspace(), decoders.Metaspace()),
}


@pytest.mark.parametrize("kind", SUBWORDS)
def test_a_subword_tokenizer_gives_plain_pieces_and_no_special_token(tmp_path, kind):
    model, trainer, splitter, decoder = SUBWORDS[kind]
    tokenizer = Tokenizer(model(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoder
    tokenizer.train_from_iterator(["a cat sat"], trainer(special_tokens=["<pad>", "<unk>"], show_progress=False))
    published(tmp_path, Vocabulary(tokenizer))
    found = fedmeta.suggest(tmp_path, "a cat", count=100)
    pieces = {(each.word, each.joins) for each in found.meta}
    assert {("sat", False), ("t", True)} <= pieces
    assert set("".join(word for word, _ in pieces)) <= set("a cat sat")
    assert fedmeta.suggest(tmp_path, "a cat ", count=100) == found
    assert fedmeta.suggest(tmp_path, "a z").unknown_words == ["z"]


OWN_MODEL = """
from torch import nn

def build(vocabulary, width):
    return nn.Sequential(nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary))
"""


def test_a_model_of_ones_own_is_imported_only_when_its_factory_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "suggested_model.py").write_text(OWN_MODEL)
    exec(OWN_MODEL, names := {"__name__": "suggested_model"})
    vocabulary = Vocabulary.build([PHRASE], 9)
    model = {"name": names["build"], "options": {"width": 4}}
    task = NextWordTask(model=model, vocabulary=vocabulary.size, window=WINDOW, unknown_id=0)
    save_model(tmp_path / "model.safetensors", task, seeded_model(task, seed=0))
    (tmp_path / "tokenizer.json").write_text(vocabulary.to_json())

    with pytest.raises(fedmeta.InputError, match=r"'suggested_model:build'.*--factory"):
        fedmeta.suggest(tmp_path, "red")
    assert "suggested_model" not in sys.modules
    with pytest.raises(fedmeta.InputError, match="No module named 'misspelt'"):
        fedmeta.suggest(tmp_path, "red", factory="misspelt:build")
    found = fedmeta.suggest(tmp_path, "red", factory="suggested_model:build", personalize=[PHRASE] * 400)
    assert found == fedmeta.suggest(tmp_path, "red", factory=names["build"], personalize=[PHRASE] * 400)
    assert found.personalized[0].word == "cat"


@pytest.mark.parametrize(
    ("text", "joined"),
    [("你好", {"你", "好"}), ("你好\uff0c", {"你", "好"}), ("龘", {"你", "好"}), ("ok", set()), ("", set())],
)
def test_characters_join_text_without_spaces_and_an_emoji_is_whole(tmp_path, text, joined):
    published(tmp_path, Vocabulary.build(["你好 ok \u2764\u200d\U0001f525"], 9))
    found = fedmeta.suggest(tmp_path, text)
    assert set(chances(found.meta)) == {"你", "好", "ok", "\u2764\ufe0f\u200d\U0001f525"}
    assert ({each.word for each in found.meta if each.joins}, found.unit) == (joined, "words and characters")


def test_the_table_shows_joiners_as_they_are_and_no_direction_mark(tmp_path, capsys):
    published(tmp_path, Vocabulary.build(["می\u200cخواهم \U0001f469\u200d\U0001f4bb"], 9))
    show_suggestions("\u202e\x1b", fedmeta.suggest(tmp_path, ""), None)
    shown = capsys.readouterr().out
    assert all(each in shown for each in ("می\u200cخواهم", "\U0001f469\u200d\U0001f4bb", r'After "\x1b"'))


def test_a_loaded_model_is_in_evaluation_mode(tmp_path):
    published(tmp_path)
    assert not any(layer.training for layer in fedmeta.load_model(tmp_path).modules())


def test_a_runs_tokenizer_and_model_alone_give_the_chances_that_are_suggested(run):
    tokenizer = Tokenizer.from_file(str(run / "tokenizer.json"))
    plain = fedmeta.load_model(run)(torch.tensor([tokenizer.encode("red cat").ids]))[0, -1].softmax(0).tolist()
    found = chances(fedmeta.suggest(run, "red cat").meta)
    assert found == pytest.approx({word: plain[tokenizer.token_to_id(word)] for word in found}, rel=1e-5)
