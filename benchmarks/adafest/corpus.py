"""Pools articles into a few large clients, since one article has far less than a batch of paragraphs."""

import gzip
import json
import zlib
from pathlib import Path

CLIENTS = 3
_PUBLIC_TENTHS = 2


def pool_articles(source: Path, folder: Path) -> dict[str, str]:
    """Writes the private and the public file, and returns the scenario keys that name them."""
    paths = {"data.source": folder / "pooled.jsonl", "data.public": folder / "public.jsonl"}
    with gzip.open(source, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    private, public = [], []
    for row in rows:
        tenth, client = divmod(zlib.crc32(row["client"].encode()) % (10 * CLIENTS), CLIENTS)
        pooled = {"client": f"pool-{client}", "paragraph": f"{row['client']}/{row['record']}", "text": row["text"]}
        (public if tenth < _PUBLIC_TENTHS else private).append(json.dumps(pooled) + "\n")
    for path, chosen in zip(paths.values(), (private, public), strict=True):
        path.write_text("".join(chosen), encoding="utf-8")
    return {key: str(path) for key, path in paths.items()}
