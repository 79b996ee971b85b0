import random
from datetime import datetime, timedelta

import pytest

from fedmeta.data.readers import batches
from fedmeta.errors import InputError
from tests.data.test_exports import source_rows, written

EPOCH = datetime(1970, 1, 1)


@pytest.fixture
def times_of(save):
    def times_of(texts, **keys):
        path = save("a.csv", written([("client", "at", "text"), *(("a", text, "x") for text in texts)]))
        tables = source_rows(path, time_column="at", **keys).tables()
        return [EPOCH + timedelta(seconds=seconds) for table in tables for seconds in table["time"]]

    return times_of


@pytest.mark.parametrize(
    "pattern",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%-d-%-m-%Y %-H:%M:%S", "%-m/%-d/%y %-I:%M %p", "%Y/%-m/%-d"),
        *("%d-%b-%y", "%B %-d, %Y", "%A, %-d %B %Y", "%a, %d %b %Y %H:%M:%S +0000", "%Y-%m-%d %H:%M:%S UTC"),
    ],
)
def test_a_column_with_one_meaning_is_read(times_of, pattern):
    draw = random.Random(pattern)
    moments = [datetime(2024, 1, 1) + timedelta(seconds=draw.randrange(30_000_000)) for _ in range(40)]
    texts = [moment.strftime(pattern) for moment in moments]
    assert times_of(texts) == [datetime.strptime(text, pattern.replace("%-", "%")) for text in texts]


def test_the_last_row_may_settle_the_meaning_of_the_first(times_of, monkeypatch):
    monkeypatch.setattr(batches, "_ROWS", 1)
    assert times_of(["01/02/2024", "31/12/2024"])[0] == datetime(2024, 2, 1)
    assert times_of(["01/02/2024", "12/31/2024"])[0] == datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("texts", "keys", "cause"),
    [
        (["01/02/2024", "03/04/2024"], {}, r"line 2: .*day first or month first\. Set data\.time_format"),
        (["31/12/24"], {}, "day first or year first"),
        (
            ["31/12/2024", "12/31/2024"],
            {},
            "line 3: 'at' is of the form '##/##/####'; other rows have dates with the day first",
        ),
        (["31/02/2024"], {}, "line 2: 'at' is of the form '##/##/####'; a time must be"),
        (["31/12/2024"], {"time_format": "%m/%d/%Y"}, r"must match data\.time_format"),
    ],
)
def test_a_column_with_two_meanings_or_none_is_refused(times_of, texts, keys, cause):
    with pytest.raises(InputError, match=cause):
        times_of(texts, **keys)


@pytest.mark.parametrize(("text", "pattern"), [("01/02/2024", "%d/%m/%Y"), ("01022024", "%d%m%Y")])
def test_a_format_settles_it_and_leaves_iso_dates_alone(times_of, text, pattern):
    assert times_of([text, "2024-03-04"], time_format=pattern) == [datetime(2024, 2, 1), datetime(2024, 3, 4)]
