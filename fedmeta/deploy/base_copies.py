"""Copies of pretrained models in a coordinator's or a site's folder, so that no container needs the hub."""

import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from fedmeta.errors import InputError
from fedmeta.models.pretrained.files import BaseFiles, find_base
from fedmeta.models.pretrained.identity import Base

_ORIGIN = "fedmeta-origin.json"
_BESIDE_THE_WEIGHTS = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.index.json")


def place_of_copy(base: Base) -> str:
    """Relative to the folder that holds it."""
    return f"pretrained/{base.name.rpartition('/')[2]}-{base.digest[:8]}"


def copy_base(files: BaseFiles, holder: Path) -> str:
    """Returns its place. It holds plain files, since the links of the hub's cache would lead out of a mount."""
    base = identity_of(files)
    copy = holder / (place := place_of_copy(base))
    with suppress(InputError):  # A running process may have mapped one that is there.
        if find_base(str(copy.absolute())).base.digest == base.digest:
            return place
    described = (files.folder / name for name in _BESIDE_THE_WEIGHTS)
    try:
        copy.mkdir(parents=True, exist_ok=True)
        for file in (*files.weights, *filter(Path.is_file, described)):
            shutil.copyfile(file, copy / file.name)
        (copy / _ORIGIN).write_text(base.model_dump_json() + "\n", encoding="utf-8")
    except OSError as error:
        shutil.rmtree(copy, ignore_errors=True)
        raise InputError(f"cannot copy the pretrained model {base.name!r} to {copy}: {error.strerror}") from None
    return place


def identity_of(files: BaseFiles) -> Base:
    """A copy keeps the name and the revision that it was made under, since a plan's hash covers them."""
    if not (origin := files.folder / _ORIGIN).exists():
        return files.base
    try:
        base = Base.model_validate_json(origin.read_bytes())
    except (OSError, ValidationError):
        raise InputError(f"{origin} is damaged") from None
    if base.digest != files.base.digest:
        raise InputError(
            f"{files.folder} has changed: it has the digest {files.base.digest}, and {base.name!r} had {base.digest}"
        )
    return base.at(files.base.source)
