import numpy as np
import pytest

from fedmeta.data.records import Records
from fedmeta.data.text.vocabulary import Vocabulary
from fedmeta.data.text.windows import Texts, cut_windows, tokenize

START = 1


def cut_by_loop(rows, window):
    windows = []
    for row in rows:
        marked = [START, *row]
        for first in range(0, len(row), window):
            piece = marked[first : first + window + 1]
            windows.append(piece + [-1] * (window + 1 - len(piece)))
    return windows


@pytest.mark.parametrize("window", [1, 3, 10, 50])
def test_windows_match_a_plain_loop(window):
    random = np.random.default_rng(0)
    truth = [
        [random.integers(2, 99, random.choice([0, 1, 3, 9, 10, 11, 30])).tolist() for _ in range(count)]
        for count in random.integers(1, 4, size=200)
    ]
    rows = [row for record in truth for row in record]
    records = cut_windows(
        np.array([token for row in rows for token in row]),
        np.array([len(row) for row in rows]),
        [len(record) for record in truth],
        window=window,
        start_id=START,
    )
    assert records.windows.dtype == np.int32
    assert len(records) == len(truth)
    for index, record in enumerate(truth):
        assert records[index : index + 1].windows.tolist() == cut_by_loop(record, window)


@pytest.mark.parametrize("count", [0, 3])
def test_wordless_records_keep_their_positions(count):
    records = tokenize(Texts(["..."] * count, [1] * count), Vocabulary.build(["a"], 5), 4)
    assert len(records) == count
    assert records.windows.shape == (0, 5)


def test_long_tables_are_tokenised_whole():
    vocabulary = Vocabulary.build([" ".join(map(str, range(7)))], 9)
    rows = [str(index % 7) for index in range(9000)]
    records = tokenize(Texts(rows, [1] * len(rows)), vocabulary, 1)
    assert [vocabulary.word(token) for token in records.windows[:, 1]] == rows


def test_slices_join_back_into_the_whole():
    records = Records.from_counts(np.arange(6), [2, 0, 3, 1])
    joined = Records.concatenate([records[:2], records[2:2], records[2:]])
    assert joined.windows.tolist() == list(range(6))
    assert joined.offsets.tolist() == [0, 2, 2, 5, 6]
