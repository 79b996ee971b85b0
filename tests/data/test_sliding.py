import csv
import json
import random
from collections import Counter

import pytest

from fedmeta.data.readers.sliding import are_windows, sentences_of
from fedmeta.errors import InputError


def sentences(seed, count=12):
    draw = random.Random(seed)

    def word():
        return "".join(draw.choices("abcdefghij", k=draw.randint(2, 7)))

    return [" ".join(word() for _ in range(draw.randint(2, 14))) + draw.choice(".?!") for _ in range(count)]


def by_character(text, width=80, stride=1):
    return [text[start : start + width] for start in range(0, len(text) - width + stride, stride)]


def by_word(text, width, stride=1):
    return [" ".join(words) for words in by_character(text.split(), width, stride)]


def detected(rows):
    return are_windows(rows, range(len(rows)))


CUTS = {
    "80 characters": by_character,
    "stride 7": lambda text: by_character(text, stride=7),
    "half overlap": lambda text: by_character(text, stride=40),
    "10 words": lambda text: by_word(text, 10),
    "20 words, stride 5": lambda text: by_word(text, 20, 5),
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("cut", CUTS)
def test_windows_are_found_and_give_back_their_sentences(cut, shuffled):
    for seed in range(10):
        windows = CUTS[cut](" ".join(truth := sentences(seed)))
        if shuffled:
            random.Random(seed).shuffle(windows)
        assert detected(windows)
        assert sentences_of(windows) == truth


@pytest.mark.parametrize("cut", CUTS)
def test_shuffled_windows_are_found_in_text_that_is_half_stock_phrases(cut):
    for seed in range(60):
        windows = CUTS[cut](" ".join(f"The patient was seen today in clinic for {line}" for line in sentences(seed)))
        random.Random(seed).shuffle(windows)
        assert detected(windows)


def test_short_windows_in_order():
    text = " ".join(truth := sentences(0))
    assert detected(by_word(text, 3))
    assert detected(by_character(text, 10))
    assert sentences_of(by_character(text, 10)) == truth


def test_a_sample_of_the_windows_repeats_no_word():
    windows = by_character(text := " ".join(sentences(0, 40)))
    sample = [*random.Random(0).sample(windows[1:-1], len(windows) // 5), windows[0], windows[-1]]
    assert detected(sample)
    assert " ".join(sentences_of(sample)) == text


@pytest.mark.parametrize("seed", range(5))
def test_a_refrain_is_exact_in_order_and_never_multiplied_when_shuffled(seed):
    verses, refrain = sentences(seed, 9), sentences(99, 1 + seed)
    truth = verses[:3] + refrain + verses[3:6] + refrain + verses[6:]
    windows = by_character(" ".join(truth))
    assert sentences_of(windows) == truth
    random.Random(seed).shuffle(windows)
    joined = "".join(sentences_of(windows)).replace(" ", "")
    assert not Counter(joined) - Counter("".join(truth))
    assert len(joined) >= len("".join(verses + refrain).replace(" ", ""))


def test_edited_and_trimmed_windows_repeat_nothing():
    windows = by_character(" ".join(truth := sentences(0)))
    assert sentences_of([window.strip() for window in windows]) == truth
    windows[50] = windows[50].replace(" ", "\xa0")
    assert sentences_of(windows) == truth


def test_ordinary_rows_are_not_windows():
    draw, lines = random.Random(0), sentences(0, 30)
    assert not detected(lines)
    assert not detected(lines[:3] * 10)
    assert not detected([f"Thank you for writing to our help desk. {line}" for line in lines])
    assert not detected([f"Thank you for writing to us. {line} Thank you for writing to us." for line in lines])
    assert not detected([" ".join(reversed(lines[:count])) for count in range(1, 30)])  # replies that quote
    assert not detected(["ha " * count for count in range(5, 30)])
    for length in (4, 10):
        for _ in range(20):
            words = ["red", "green", "blue", "cat", "dog", "runs", "sleeps"]
            assert not detected([" ".join(draw.choices(words, k=length)) for _ in range(500)])


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", ["leaf.json", "flwr.csv"])
def test_leafs_layout_is_joined_only_when_asked(tmp_path, load_file, spell, name, shuffled):
    truth = {"a": sentences(1), "b": sentences(2)}
    samples = {user: by_character(" ".join(lines).rstrip(".?!"), 81) for user, lines in truth.items()}
    for windows in samples.values() if shuffled else ():
        random.Random(0).shuffle(windows)
    with (tmp_path / name).open("w", newline="") as file:
        if name == "flwr.csv":
            rows = [(user, each[:-1], each[-1]) for user, windows in samples.items() for each in windows]
            csv.writer(file).writerows([("character_id", "x", "y"), *rows])
        else:
            data = {user: {"x": [w[:-1] for w in ws], "y": [w[-1] for w in ws]} for user, ws in samples.items()}
            json.dump({"users": list(data), "user_data": data}, file)
    columns = {"client_column": "character_id", "text_column": "x"}
    with pytest.raises(InputError, match="are sliding windows"):
        load_file(tmp_path / name, **columns)
    federation = load_file(tmp_path / name, sliding_windows=True, **columns)
    assert {user: spell(federation, user) for user in truth} == {u: [s[:-1] for s in truth[u]] for u in truth}
    assert federation.record_unit.startswith("one sentence")


def test_other_layouts_are_refused_until_the_user_says_what_a_record_is(write_rows, load_file):
    windows = by_character(" ".join(sentences(0)))
    rows = [{"client": "plain", "id": i, "page": 1, "text": line} for i, line in enumerate(sentences(1))]
    path = write_rows(rows + [{"client": "a", "id": i, "page": 1, "text": text} for i, text in enumerate(windows)])
    for record_column in (None, "id"):
        with pytest.raises(InputError, match=r"client 'a' are sliding windows.*data\.sliding_windows = true"):
            load_file(path, record_column=record_column)
    assert load_file(path, record_column="page").size("a") == 1
    assert load_file(path, sliding_windows=False).size("a") == len(windows)
    joined = load_file(path, sliding_windows=True)
    assert (joined.size("a"), joined.size("plain"), joined.warnings) == (12, 12, ())
    with pytest.raises(InputError, match="give one"):
        load_file(path, record_column="id", sliding_windows=True)
