"""Files of a source that hold the same rows as another, whatever their names, formats and order."""

import re
from collections import Counter

import polars as pl

from fedmeta.data.readers.findings import Findings
from fedmeta.data.readers.sources import Source

_SHORTEST_COPIED_TEXT = 64
"""In bytes. Two text files that are shorter may be alike by chance."""
_FEWEST_LINES_OF_A_COPIED_CLIENT, _SHORTEST_COPIED_CLIENT = 8, 200
_CONTENT = ("rows", "bytes", "high", "low")


class Copies:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._sums: list[pl.DataFrame] = []

    def see(self, table: pl.DataFrame) -> None:
        """Rows with the place of their file in `file`. A sum of their hashes does not depend on their order."""
        is_text = self._source.is_text
        compared = ["text"] if is_text else sorted(set(table.columns) - {"file"})
        hashes, owner = pl.struct(compared).hash(), pl.col("client") if is_text else pl.lit("")
        self._sums.append(
            table.group_by("file", owner=owner).agg(
                rows=pl.len().cast(pl.Int64),
                bytes=pl.col("text").str.len_bytes().cast(pl.Int64).sum(),
                high=(hashes // 2**32).sum(),
                low=(hashes % 2**32).sum(),
            )
        )

    def report(self, findings: Findings) -> None:
        if not self._sums:
            return
        files = pl.concat(self._sums).group_by("file", "owner").agg(pl.sum(*_CONTENT))
        telling = files.filter(pl.col("bytes") >= _SHORTEST_COPIED_TEXT) if self._source.is_text else files
        alike = telling.group_by("owner", *_CONTENT).agg("file").filter(pl.col("file").list.len() > 1)
        if originals := self._originals(alike["file"].to_list()):
            findings.copies = sorted(originals)
            copy, original = (self._source.names[place] for place in min(originals.items()))
            findings.warnings.append(
                f"{copy} is a copy of {original}, and is left out. Copies left out in all: {len(originals):,}."
            )
        if self._source.is_text:
            _object_to_copied_clients(files.filter(~pl.col("file").is_in(findings.copies)), findings)

    def _originals(self, groups: list[list[int]]) -> dict[int, int]:
        """By copy. Which one stays decides the records' order, so it is the one that is named like the other shards."""
        names = self._source.names
        patterns = [re.sub(r"\d+", "0", name) for name in names]
        alike = Counter(patterns)
        originals: dict[int, int] = {}
        for group in groups:
            original = min(group, key=lambda place: (-alike[patterns[place]], len(names[place]), place))
            originals |= {place: original for place in group if place != original}
        return originals


def _object_to_copied_clients(files: pl.DataFrame, findings: Findings) -> None:
    """The name of a text file or a subfolder is an id, so its copy is another client."""
    clients = files.group_by("owner").agg(pl.sum(*_CONTENT))
    twins = clients.filter(
        pl.col("rows") >= _FEWEST_LINES_OF_A_COPIED_CLIENT,
        pl.col("bytes") >= _SHORTEST_COPIED_CLIENT,
        pl.struct(_CONTENT).is_duplicated(),
    )
    if len(twins):
        first, second = twins.sort(*_CONTENT, "owner")["owner"].head(2)
        findings.objections.append(
            f"The clients {first!r} and {second!r} hold the same text, which would count twice. Remove the file or "
            "folder that is the copy."
        )
