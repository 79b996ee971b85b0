"""Turns a source's time column into numbers that sort."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from fedmeta.data.readers.batches import Batch
from fedmeta.data.readers.dates import ORDERS, orders_of, seconds_of
from fedmeta.data.readers.layout import Layout
from fedmeta.errors import InputError

# The wrong column may have been named, and its text is private. Even of a number, only the form is shown.
_SAFE_TO_SHOW = re.compile(r"[\d\s/.,:+TZ-]{0,40}([AP]M)?")


def _form_of(text: str) -> str:
    return "of the form " + repr(re.sub(r"\d", "#", text))


class Times:
    def __init__(self, layout: Layout, all_batches: Callable[[], Iterable[Batch]]) -> None:
        self._column, self._pattern, self._all_batches = layout.time, layout.time_format, all_batches
        self._order: str | None = None
        self._are_numbers: bool | None = None

    @property
    def infers_order(self) -> bool:
        return self._order is not None

    def of(self, batch: Batch) -> pl.Series:
        values = batch.table["time"]
        if values.dtype in (pl.Date, pl.Datetime):
            numbers, times = values.is_null(), values.dt.epoch("us") / 1e6
        elif values.dtype != pl.String:
            numbers = values.is_not_null()
            times = (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.Float64)
        else:
            values = values.str.strip_chars()
            times = values.cast(pl.Float64, strict=False)
            numbers = times.is_not_null() & (self._pattern is None)
            if not numbers.all():
                times = times.zip_with(numbers, self._dates(values.fill_null("")))
        self._refuse(batch, ~times.is_finite().fill_null(False), self._advice())
        if self._are_numbers is None:
            self._are_numbers = numbers[0]
        self._refuse(batch, numbers != self._are_numbers, "the column mixes numbers and dates, and must keep to one")
        return times

    def _dates(self, texts: pl.Series) -> pl.Series:
        distinct = texts.unique()
        seconds = [seconds_of(text, self._order, self._pattern) for text in distinct]
        unread = (text for text, each in zip(distinct, seconds, strict=True) if each is None)
        if self._order is None and self._pattern is None and any(map(orders_of, unread)):
            self._order = self._only_order()
            return self._dates(texts)
        return texts.replace_strict(distinct, pl.Series(seconds, dtype=pl.Float64))

    def _only_order(self) -> str:
        """One row more or less can get a source refused, but cannot change how its other rows are read."""
        possible, example = set(ORDERS), ""
        for batch in self._all_batches():
            if batch.table["time"].dtype == pl.String:
                for number, text in batch.table.select("at", pl.col("time").str.strip_chars()).drop_nulls().iter_rows():
                    if fitting := possible & orders_of(text):
                        possible = fitting
                        example = example or f"{batch.where} {number}: {self._column!r} is {_form_of(text)}"
                    if len(possible) == 1:
                        return possible.pop()
        raise InputError(
            f"{example}, and every date in the column can be read {' or '.join(sorted(possible))}. Set "
            'data.time_format, such as "%d/%m/%Y" or "%m/%d/%y %H:%M"'
        )

    def _advice(self) -> str:
        if self._pattern is not None:
            return f"a time must match data.time_format, which is {self._pattern!r}"
        if self._order is not None:
            return f"other rows have dates with the {self._order}, and this is no such date"
        return "a time must be a number, or a date such as 2024-03-31T14:05:00 or 31/03/2024, or match data.time_format"

    def _refuse(self, batch: Batch, is_bad: pl.Series, advice: str) -> None:
        if is_bad.any():
            number, value = batch.table.select("at", "time").row(is_bad.arg_true()[0])
            text = "" if value is None else str(value).strip()
            shown = "empty" if not text else _form_of(text) if _SAFE_TO_SHOW.fullmatch(text) else "unusable"
            raise InputError(f"{batch.where} {number}: {self._column!r} is {shown}; {advice}")
