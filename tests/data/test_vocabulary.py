# ruff: noqa: RUF001
import json
import os
import pickle
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from fedmeta.data.text.splitting import split_words
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import Texts, tokenize
from fedmeta.errors import InputError

FAMILY, THUMB, JAPAN = "\U0001f468\u200d\U0001f469\u200d\U0001f467", "\U0001f44d\U0001f3fd", "\U0001f1ef\U0001f1f5"
SCOTLAND = "\U0001f3f4" + "".join(chr(0xE0000 + ord(each)) for each in "gbsct\x7f")
FIRST_RELEASE = Path(__file__).parents[1] / "stored/first_release/finished/tokenizer.json"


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
        ("ok \u2764\ufe0f \u2764 ... \xa9", "ok \u2764 \u2764"),
        (f"hi{FAMILY}{THUMB}{THUMB}", f"hi {FAMILY} {THUMB} {THUMB}"),
        (f"{JAPAN}{JAPAN}{SCOTLAND}x1\ufe0f\u20e3", f"{JAPAN} {JAPAN} {SCOTLAND} x 1\u20e3"),
        ("\U0001f3f3\ufe0f\u200d\U0001f308", "\U0001f3f3\u200d\U0001f308"),
        ("می\u200cخواهم\u200c بروم", "می\u200cخواهم بروم"),
        ("\u2067مر\u061cحـــبا\u2069 مَرْحَبًا", "مرحبا مَرْحَبًا"),
        ('\u202bשלום\u202c צה"ל "שלום"', 'שלום צה"ל שלום'),
        ("Vie\u0323\u0302t Vie\u0302\u0323t Việt \u1112\u1161\u11ab", "việt việt việt 한"),
        ("きょうはｺｰﾋｰokか\u3099葛\U000e0100", "きょ う は コー ヒー ok が 葛"),
        ("ทำอะไร เขา", "ทำ อะ ไร เขา"),
        ("ខ្មែរ", "ខ្មែ រ"),
        ("क्\u200dष", "क्ष"),
        ("[START] [UNK]", "start unk"),
    ],
)
def test_words(text, expected):
    assert words(Vocabulary.build([text], 50), text) == split_words(text) == expected.split()


def test_the_commonest_words_are_kept_whatever_the_order():
    texts = ["d c b a", "z z z", "y y"]
    vocabulary = Vocabulary.build(texts, 5)
    assert [vocabulary.word(token) for token in range(vocabulary.size)] == ["[UNK]", "[START]", "z", "y", "a"]
    assert vocabulary.encode(["b"]) == [[vocabulary.unknown_id]]
    assert vocabulary.to_json() == Vocabulary.build(texts[::-1], 5).to_json()


@pytest.mark.parametrize("corpus", ["start here", f"start 你好 {FAMILY}"])
def test_other_programs_get_the_ids_of_training_from_the_saved_tokenizer(corpus):
    vocabulary, text = Vocabulary.build([corpus], 10), f"[START] Here, 你{FAMILY}there"
    library = Tokenizer.from_str(vocabulary.to_saved_json())
    (window,) = tokenize(Texts([text], [1]), vocabulary, 10).windows
    assert library.encode(text).ids == window[window >= 0].tolist()
    for saved in (vocabulary.to_saved_json(), library.to_str()):
        assert Vocabulary.from_json(saved).to_json() == vocabulary.to_json()


def test_a_users_own_special_tokens_give_way_to_the_start_and_the_saved_copy_is_the_same_vocabulary():
    tokenizer = word_level({"a": 0, "<unk>": 1, "<s>": 2})
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A <s>", special_tokens=[("<s>", 2)])
    vocabulary = Vocabulary(tokenizer)
    assert Tokenizer.from_str(vocabulary.to_saved_json()).encode("a b").ids == [vocabulary.start_id, 0, 1]
    assert Vocabulary.from_json(vocabulary.to_saved_json()).to_json() == vocabulary.to_json()


def test_a_vocabulary_of_plain_words_is_the_one_that_the_first_release_built():
    stored = Vocabulary.from_file(FIRST_RELEASE)
    assert json.loads(stored.to_json()) == json.loads(FIRST_RELEASE.read_text())
    assert Vocabulary.from_words(map(stored.word, stored.word_ids())).to_json() == stored.to_json()


def test_the_library_decodes_text_as_people_write_it():
    text = "我们ทำอะไร ok \u2764\ufe0f 1\ufe0f\u20e3 \u270c\U0001f3fd \U0001f3f3\ufe0f\u200d\U0001f308 " + THUMB
    library = Tokenizer.from_str(Vocabulary.build([text], 50).to_saved_json())
    assert library.decode(library.encode(text, add_special_tokens=False).ids) == text


@pytest.mark.parametrize(
    ("text", "unit"),
    [("a b", "words"), ("你好", "characters"), ("ทำอะไร", "characters"), ("a 好", "words and characters")],
)
def test_the_unit_is_named(text, unit):
    assert Vocabulary.build([text], 50).unit == unit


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
