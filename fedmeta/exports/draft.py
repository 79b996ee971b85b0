"""An export's folder gets its files only once all of them are written and checked."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmeta.errors import InputError
from fedmeta.files import make_private


def require_unused(out: Path, draft: Path | None = None) -> None:
    try:
        is_used = os.path.lexists(out) and (not out.is_dir() or any(each != draft for each in out.iterdir()))
    except OSError as error:
        raise _unwritable(out, error) from None
    if is_used:
        raise InputError(f"{out} exists already; --out takes a new or empty folder")


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """Like a run's, the files are their owner's alone."""
    place = out.resolve()
    try:
        nearest = next(each for each in (place, *place.parents) if each.exists())
        draft = Path(tempfile.mkdtemp(prefix=".export-", dir=nearest))
    except OSError as error:
        raise _unwritable(out, error) from None
    try:
        yield draft
        make_private(*(files := sorted(draft.iterdir())))
        require_unused(place, draft)
        if place.is_dir():  # It may be a mount point or the working folder, so it is filled and not replaced.
            for file in files:
                file.rename(place / file.name)
        else:
            place.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(place)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _unwritable(out: Path, error: OSError) -> InputError:
    return InputError(f"cannot write to the folder {out}: {error.strerror}")
