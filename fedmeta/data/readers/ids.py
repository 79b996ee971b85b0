"""Ids that are one id typed in several ways. Reading two people as one is safe, and reading one as two is not."""

import polars as pl

from fedmeta.data.readers.findings import Findings


def plain_ids(ids: pl.Series) -> pl.Series:
    """Without case, width, spaces, quotes, dashes, underscores, or a final `.` or `.0`."""
    distinct = ids.unique()
    plain = (
        distinct.str.normalize("NFKC")
        .str.to_uppercase()
        .str.to_lowercase()
        .str.replace_all(r"""[\s\p{Cf}\p{Cc}"'\u2018\u2019\u201c\u201d]|\.0*$""", "")
        .str.replace_all(r"[\p{Pd}\u2212_]+", "-")
        # A dash stays between digits and as a sign, since 1-23 is not 12-3.
        .str.replace_all(r"(\D)-", "$1")
        .str.replace_all(r"-(\D|$)", "$1")
    )
    return ids.replace_strict(distinct, plain.zip_with(plain != "", distinct))


class AlikeClients:
    """They are never merged unasked: the spelling decides a client's group, and one row must not move it."""

    def __init__(self) -> None:
        self._ids: list[pl.Series] = []

    def see(self, part: pl.DataFrame) -> None:
        self._ids.append(part["client"].unique())

    def report(self, findings: Findings) -> None:
        ids = pl.concat(self._ids)
        alike = pl.DataFrame({"plain": plain_ids(ids), "id": ids}).filter(pl.col("plain").is_duplicated())
        if len(alike):
            first, second = alike.sort("plain", "id")["id"].head(2)
            findings.objections.append(
                f"The client ids {first!r} and {second!r} differ only in spelling ({len(alike):,} ids are like that), "
                "and each part of a client that is split would be protected on its own. Spell them alike, or set "
                "data.merge_alike_clients = true to read such ids as one client, which is safe even if they are two."
            )
