import shutil
from pathlib import Path

import pytest

from fedmeta.data.federation.loading import load_federation
from fedmeta.data.settings import DataSettings
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError

ROWS = [{"client": str(client), "text": f"hello secret{client}"} for client in range(100) for _ in range(10)]


def load(source, *, protected=True, hold_out_clients=True, **settings):
    settings = DataSettings(source=source, **settings)
    return load_federation(settings, protected=protected, hold_out_clients=hold_out_clients)


def known_words(federation):
    return {federation.vocabulary.word(token) for token in range(federation.vocabulary.size)} - {
        "[UNK]",
        "[START]",
    }


@pytest.mark.parametrize("hold_out_clients", [True, False])
def test_only_public_clients_words_enter_the_vocabulary(write_rows, hold_out_clients):
    federation = load(write_rows(ROWS), public_fraction=0.2, hold_out_clients=hold_out_clients)
    assert known_words(federation) == {"hello", *(f"secret{client}" for client in federation.public)}
    assert len(federation.public_text) == 10 * len(federation.public)
    assert bool(federation.test) == bool(federation.validation) == hold_out_clients
    clients = federation.public + federation.training + federation.validation + federation.test
    assert sorted(map(int, clients)) == list(range(100))


def test_only_the_public_corpus_words_enter_the_vocabulary(write_rows):
    federation = load(write_rows(ROWS), public=write_rows([{"text": "hello world"}], "public.jsonl"))
    assert known_words(federation) == {"hello", "world"}
    assert federation.public == ()
    assert len(federation.public_text) == 1


@pytest.mark.parametrize("public_fraction", [None, 0.2])
def test_a_given_tokenizer_is_the_whole_vocabulary(tmp_path, write_rows, public_fraction):
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_text(Vocabulary.build(["hello there"], 10).to_json(), encoding="utf-8")
    federation = load(write_rows(ROWS), tokenizer=str(tokenizer), public_fraction=public_fraction)
    assert known_words(federation) == {"hello", "there"}
    assert (federation.public_text is None) == (public_fraction is None)


def test_a_protected_file_with_nothing_public_is_refused_unread(tmp_path):
    (tmp_path / "a.jsonl").write_text("not JSON")
    with pytest.raises(InputError, match=r"data\.tokenizer .* data\.public .* data\.public_clients"):
        load(str(tmp_path / "a.jsonl"))


def test_an_unprotected_file_takes_its_words_from_training_clients(write_rows):
    federation = load(write_rows(ROWS), protected=False)
    assert known_words(federation) == {"hello", *(f"secret{client}" for client in federation.training)}
    assert federation.public_text is None


@pytest.mark.parametrize("duplicate", [shutil.copy, lambda source, link: link.symlink_to(source)])
def test_the_source_cannot_be_its_own_public_corpus(tmp_path, write_rows, duplicate):
    source = write_rows(ROWS)
    duplicate(source, tmp_path / "public.jsonl")
    with pytest.raises(InputError, match=r"is data\.source"):
        load(source, public=str(tmp_path / "public.jsonl"))


def test_min_records_counts_wordless_records(write_rows):
    rows = [{"client": "kept", "text": text} for text in ("a", None)] + [{"client": "small", "text": "a b c"}]
    federation = load(write_rows(rows), protected=False, hold_out_clients=False, min_records=2)
    assert federation.training == ("kept",)


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (ROWS, {"public_fraction": 0.2, "min_records": 11}, "lower data.min_records"),
        (ROWS, {"public_fraction": 1e-9}, "catches none of the 100 clients"),
        (ROWS, {"public_fraction": 0.5, "test_fraction": 0.4499999}, "left to train"),
        ([row | {"text": "!"} for row in ROWS], {"public_fraction": 0.2}, "hold no word"),
    ],
)
def test_an_unusable_split_names_its_cause(write_rows, rows, settings, cause):
    with pytest.raises(InputError, match=cause):
        load(write_rows(rows), **settings)


def test_the_fingerprint_follows_content_and_settings_but_not_the_path(write_rows):
    source = write_rows(ROWS)
    federation = load(source, public_fraction=0.2)
    assert load(write_rows(ROWS, "moved.jsonl"), public_fraction=0.2).fingerprint == federation.fingerprint
    changes = [
        {"window": 3},
        {"vocabulary": 5},
        {"test_fraction": 0.3},
        {"record_column": "text", "min_records": 1},
    ]
    others = [load(source, public_fraction=0.2, **change).fingerprint for change in changes]
    Path(source).write_text(Path(source).read_text().replace(f'secret{federation.training[0]}"', 'edited"'))
    others.append(load(source, public_fraction=0.2).fingerprint)
    assert len({federation.fingerprint, *others}) == len(others) + 1
