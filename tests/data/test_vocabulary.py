import os
import pickle

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.errors import InputError


def words(vocabulary, text):
    return [vocabulary.word(token) for token in vocabulary.encode([text])[0]]


def word_level(ids):
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello, WORLD! well-met", "hello world well met"),
        ("'Tis o'er, isn\u2019t it'", "tis o'er isn't it"),
        ("\ufb01ne\xa0cafe\u0301 42", "fine café 42"),
        ("Привет мир", "привет мир"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        ("abc東京ですカナ", "abc 東 京 で す カ ナ"),
        ("ที่นี่ ok ๑๒", "ที่ นี่ ok ๑๒"),
        ("مرحبا بالعالم\u200f 안녕 세상", "مرحبا بالعالم 안녕 세상"),
        ("ΔΡΟΜΟΣ δρομος İzmir soft\xadware", "δρομος δρομος izmir software"),
        ("ok \u2764\ufe0f ...", "ok"),
        ("[START] [UNK]", "start unk"),
    ],
)
def test_words(text, expected):
    assert words(Vocabulary.build([text], 50), text) == expected.split()


def test_the_commonest_words_are_kept_whatever_the_order():
    texts = ["d c b a", "z z z", "y y"]
    vocabulary = Vocabulary.build(texts, 5)
    assert [vocabulary.word(token) for token in range(vocabulary.size)] == ["[UNK]", "[START]", "z", "y", "a"]
    assert vocabulary.encode(["b"]) == [[vocabulary.unknown_id]]
    assert vocabulary.to_json() == Vocabulary.build(texts[::-1], 5).to_json()


def test_other_programs_read_the_saved_tokenizer_alike():
    vocabulary = Vocabulary.build(["start here"], 10)
    text = "[START] Here, there"
    assert Tokenizer.from_str(vocabulary.to_json()).encode(text).ids == vocabulary.encode([text])[0]


def test_a_users_tokenizer_neither_pads_nor_truncates_nor_adds(tmp_path):
    tokenizer = word_level({"a": 0, "<unk>": 1, "<s>": 2})
    tokenizer.enable_padding(length=9)
    tokenizer.enable_truncation(2)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 2)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    vocabulary = Vocabulary.from_file(tmp_path / "tokenizer.json")
    assert (vocabulary.size, vocabulary.unknown_id, vocabulary.start_id) == (4, 1, 3)
    assert vocabulary.encode(["a a b a"]) == [[0, 0, 1, 0]]


def test_a_literal_start_marker_stays_text_after_saving_and_pickling():
    vocabulary = Vocabulary(Tokenizer(models.BPE({letter: index for index, letter in enumerate("[STAR]")}, [])))
    assert vocabulary.unknown_id is None
    for copy in (
        vocabulary,
        Vocabulary.from_json(vocabulary.to_json()),
        pickle.loads(pickle.dumps(vocabulary)),
    ):
        assert words(copy, "[START]") == list("[START]")


def test_text_never_encodes_to_a_start_id_that_the_model_owns():
    assert Vocabulary(word_level({"<unk>": 0, "[START]": 1, "a": 2})).encode(["a [START]"]) == [[2, 0]]


def test_a_unigram_model_has_its_unknown_id_found():
    assert Vocabulary(Tokenizer(models.Unigram([("a", -1.0), ("?", -2.0)], unk_id=1))).unknown_id == 1


@pytest.mark.parametrize("content", [None, b"", b"{}", b"\xff\xfe"])
def test_a_bad_tokenizer_file_is_named(tmp_path, content):
    path = tmp_path / "broken.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"broken\.json"):
        Vocabulary.from_file(path)


def test_a_tokenizer_without_its_unknown_token_is_an_input_error():
    with pytest.raises(InputError, match="cannot encode"):
        Vocabulary(word_level({"a": 0})).encode(["b"])


def test_a_tokenizer_past_the_limits_is_refused(tmp_path):
    path = tmp_path / "tokenizer.json"
    small = word_level({"<unk>": 0, "a": 1}).to_str()
    path.write_text(small.replace('"a":1', '"a":4000000000'))
    with pytest.raises(InputError, match="limit is 2,000,000 tokens"):
        Vocabulary.from_file(path)
    os.truncate(path, 2**28 + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        Vocabulary.from_file(path)
