"""The keys that say how a user's files were saved. A scenario and a site's policy share them."""

import encodings
import io
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, model_validator

from fedmeta.settings import Settings


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _checked_encoding(name: str) -> str:
    with suppress(LookupError, ValueError):
        # Python's own codecs only: a dependency of the extra `demo` registers one that answers to any name.
        if codec := encodings.search_function(name.lower()):
            io.TextIOWrapper(io.BytesIO(), encoding=codec.name)
            return codec.name
    raise ValueError(
        f'{name!r} is no text encoding; Windows\' "ANSI" is "cp1252" in Western Europe and the Americas, and its '
        '"Unicode" is "utf-16"'
    )


def _checked_time_format(pattern: str) -> str:
    sample = datetime(2024, 12, 31, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if datetime.strptime(sample.strftime(pattern), pattern).year == sample.year:
            return pattern
    raise ValueError(f'{pattern!r} is no strptime format with a year, such as "%d/%m/%Y" or "%m/%d/%y %H:%M"')


Name = Annotated[str, BeforeValidator(_number_as_text)]
"""Of a column or a sheet. Without a header row, a column's name is its position."""
Encoding = Annotated[str, AfterValidator(_checked_encoding)]
Quotes = Literal[True, False, "trusted"]
Separator = Literal[",", ";", "\t", "|"]
TimeFormat = Annotated[str, AfterValidator(_checked_time_format)]


def refuse_positions_under_a_header(table: Any) -> Any:
    """Else a row that holds those numbers would be taken for the header."""
    if isinstance(table, dict) and table.get("header", True) is True:
        for key, value in table.items():
            if str(key).endswith("_column") and type(value) is int:
                raise ValueError(
                    f"{key} = {value} is a position, which needs data.header = false. If the header row calls a "
                    f'column so, write "{value}"'
                )
    return table


def refuse_a_format_of_no_column(data: Any) -> Any:
    if data.time_format is not None and data.time_column is None:
        raise ValueError("data.time_format needs data.time_column")
    return data


class FileFormat(Settings):
    text_column: Name = "text"
    """The column that holds a row's text."""
    header: bool = True
    """If false, a table has no header row, and columns are given by position from 1."""
    encoding: Encoding = "utf-8"
    """The encoding of the text."""
    separator: Separator | None = None
    """What separates the fields of a row. By default, the top of each file shows it."""
    quotes: Quotes = True
    """Whether a field may be in quotes."""
    sheet: Name | None = None
    """The sheet to read in an Excel workbook. By default, it is the only one that holds the table."""

    _refuse_positions = model_validator(mode="before")(refuse_positions_under_a_header)
