import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from fedmeta.data.federation.row_loader import layout_of
from fedmeta.data.federation.sketch import sketch_of, views_of
from fedmeta.data.readers import workbook
from fedmeta.data.readers.rows import SourceRows
from fedmeta.data.readers.sources import find_source
from fedmeta.data.settings import DataSettings
from fedmeta.errors import InputError
from tests.data.test_exports import BY_POSITION, NAMED, ROWS, SECRET, rows_of, written


@pytest.fixture
def book(tmp_path):
    def book(name="a.xlsx", change=lambda _: None, **sheets):
        made = openpyxl.Workbook()
        made.remove(made.active)
        for title, rows in sheets.items():
            sheet = made.create_sheet(title)
            for row in rows:
                sheet.append(row)
        change(made)
        made.save(tmp_path / name)
        return tmp_path / name

    return book


def rewritten(path, old, new):
    """For what other programs write, and openpyxl does not."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))
    return path


def test_the_table_is_found_among_sheets_titles_and_empty_rows(book):
    def hide(made):
        made["Old"].sheet_state = "hidden"

    table = [
        ["Messages, March"],
        [],
        *([None, *row] for row in NAMED[:2]),
        [],
        [" "],
        *([None, *row] for row in ROWS[1:]),
    ]
    assert rows_of(book(change=hide, About=[["text"], ["Read me"]], Old=NAMED, Data=table, Empty=[])) == ROWS


def test_one_of_several_tables_must_be_named(book):
    path = book(March=NAMED[:2], April=NAMED)
    with pytest.raises(InputError, match=r"'March', 'April'; name one in data\.sheet"):
        rows_of(path)
    with pytest.raises(InputError, match=r"no sheet 'May' .*'March', 'April'"):
        rows_of(path, sheet="May")
    assert rows_of(path, sheet="april") == ROWS


def test_a_sheet_without_a_header(book):
    assert rows_of(book(Data=[["cy"], *ROWS], Empty=[]), **BY_POSITION) == [("cy", ""), *ROWS]


def test_cells_are_read_as_an_export_has_them(book):
    def pad(made):
        made["Data"]["A3"].number_format = "000"

    rows = [NAMED[0], [7.0, 12], [7, "one_x000D_\ntwo"], ["007", "#NAME?"], [10**15 - 1, date(2024, 3, 1)]]
    expected = [("7", "12"), ("007", "one\r\ntwo"), ("007", ""), ("999999999999999", "2024-03-01")]
    assert rows_of(book(change=pad, Data=rows)) == expected


def test_date_cells_order_records(book, read):
    times = [datetime(2024, 2, 1, 9, 30), date(2024, 2, 1), "31/01/2024"]
    rows = [["client", "at", "text"], *(["a", at, text] for at, text in zip(times, "zyx", strict=True))]
    assert read(book(Data=rows), time_column="at") == {"a": ["x", "y", "z"]}


def test_a_formula_gives_its_stored_result(book):
    def style(made):
        made["Data"]["B2"].number_format = "@"

    path = book(change=style, Data=[NAMED[0], ["ana", None], ["ben", "=6*7", "=1"]])
    with pytest.raises(InputError, match="row 3: the cell B3 is a formula with no stored result"):
        rows_of(path)
    assert rows_of(rewritten(path, b"6*7</f><v />", b"6*7</f><v>42</v>")) == [("ana", ""), ("ben", "42")]


def test_a_stated_range_that_is_too_small_loses_no_row(book):
    assert rows_of(rewritten(book(Data=NAMED), b'ref="A1:B4"', b'ref="A1:A2"')) == ROWS


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["ana", SECRET]], r"sheet 'Data', row 1: there is no column 'client' .*data\.header = false"),
        ([NAMED[0], ["#N/A", SECRET]], "the cell A2 holds the error #N/A"),
        ([NAMED[0], [1234567890123456789, SECRET]], "the cell A2 is an id of over 15 digits"),
        ([NAMED[0], [], [None, SECRET]], "row 3: 'client' is empty"),
        ([], "is empty: it holds no row"),
    ],
)
def test_a_bad_sheet_is_named_and_no_row_is_printed(book, rows, cause):
    with pytest.raises(InputError, match=cause) as error:
        rows_of(book(Data=rows))
    assert "diagnosis" not in str(error.value)


def test_a_damaged_or_oversized_workbook_is_refused(book, monkeypatch):
    with pytest.raises(InputError, match="it is damaged"):
        rows_of(rewritten(book(Data=NAMED), b"</sheetData>", b"<"))
    monkeypatch.setattr(workbook, "_MOST_ROWS", 100)
    with pytest.raises(InputError, match="more than 100 rows"):
        rows_of(rewritten(book(Data=NAMED), b'<row r="4"', b'<row r="4000000000"'))
    monkeypatch.setattr(workbook, "LARGEST_WORKBOOK", 1000)
    with pytest.raises(InputError, match="the limit for a workbook"):
        rows_of(book(Data=NAMED))


def test_workbooks_are_shards_only_where_nothing_else_is(tmp_path, book, save):
    book("1.xlsx", Data=NAMED[:2])
    book("2.xlsx", Data=[NAMED[0], *ROWS[1:]])
    save("~$1.xlsx", "lock")
    assert rows_of(tmp_path) == ROWS
    save("export.csv", written(NAMED[:2]))
    assert rows_of(tmp_path) == ROWS[:1]


def test_public_clients_may_be_a_sheet(book, load_file):
    path = book(Data=NAMED, Agreed=[["client"], [], ["ben"]])
    assert load_file(path, public_clients=str(path), public_format={"sheet": "Agreed"}).public == ("ben",)


def test_a_task_reads_the_same_data_from_a_workbook_as_from_its_export(book, save):
    rows = [["client", "seen", "dose"], ["north", date(2024, 3, 1), 2.5], ["south", datetime(2024, 3, 1, 9), 3]]
    layout = layout_of(DataSettings(), ["dose"], whole=True)
    found = []
    for path in (book(Data=rows), save("a.csv", written(rows))):
        (table,) = SourceRows(find_source(path, "data.source"), layout).tables()
        found.append((table["text"].to_list(), [sketch_of([view]).texts.tolist() for view in views_of(table, layout)]))
    assert found[0] == found[1]
