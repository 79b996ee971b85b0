"""Finds a pretrained model in a folder or on the Hugging Face hub, and checks that it is the one that is meant."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from torch import nn

from fedmeta.errors import InputError
from fedmeta.models.pretrained.families import CONFIG, read_config, require_family, require_the_extra, skeleton
from fedmeta.models.pretrained.identity import Base

TOKENIZER, _WEIGHTS, _INDEX = "tokenizer.json", "model.safetensors", "model.safetensors.index.json"
_DOWNLOADED = [CONFIG, TOKENIZER, "tokenizer_config.json", _WEIGHTS, _INDEX, "model-*-of-*.safetensors"]


@dataclass(frozen=True, eq=False)
class BaseFiles:
    base: Base
    folder: Path

    @property
    def weights(self) -> list[Path]:
        return _weight_files(self.folder)

    @cached_property
    def config(self) -> Any:
        return read_config(self.folder, self.base.name)

    @cached_property
    def skeleton(self) -> nn.Module:
        return skeleton(self.config, self.base.name)


def find_base(source: str, *, downloads: bool = True, encoder: bool | None = None) -> BaseFiles:
    """`source` is an absolute path, or else a name on the hub, with or without `@revision`.

    The hub is asked only for a model that is not in its cache, and for no weights of a family that is not wanted.
    """
    require_the_extra()
    if Path(source).is_absolute():
        folder, name, revision = Path(source), Path(source).name, None
        if not folder.is_dir():
            raise InputError(f"there is no folder {folder} with a pretrained model")
    else:
        name, _, asked = source.partition("@")
        folder = _from_the_hub(name, asked or None, downloads, encoder)
        revision = folder.name
    if missing := _missing_file(folder):
        read_config(folder, name)  # A wrong kind is the deeper cause.
        hint = "; weights in any other format are pickles, which are never opened" if missing == _WEIGHTS else ""
        raise InputError(f"the pretrained model {name!r} has no {missing}{hint}")
    files = (folder / CONFIG, folder / TOKENIZER, *_weight_files(folder))
    return _described(folder, name, revision, tuple((each, *_stamp(each)) for each in files))


def files_of(base: Base) -> BaseFiles:
    """From where its host has said. Raises `InputError` if another model is there."""
    files = find_base(base.source)
    if files.base.digest != base.digest:
        raise InputError(
            f"{base.source} has the digest {files.base.digest}, and the pretrained model {base.name!r} that is needed "
            f"has {base.digest}"
        )
    return files


@lru_cache(maxsize=8)
def _described(folder: Path, name: str, revision: str | None, stamped: tuple[tuple[Path, int, int], ...]) -> BaseFiles:
    """The digest is the SHA-256 of what `sha256sum` prints for the files."""
    lines = []
    for path, *_ in stamped:
        try:
            with path.open("rb") as file:
                lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
    base = Base(name=name, digest=hashlib.sha256("".join(lines).encode()).hexdigest(), revision=revision)
    return BaseFiles(base.at(base.on_the_hub or str(folder)), folder)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_ctime_ns


def _weight_files(folder: Path) -> list[Path]:
    if not (folder / _WEIGHTS).is_file():
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            shards = json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
            return sorted({folder / Path(each).name for each in shards})
    return [folder / _WEIGHTS]


def _missing_file(folder: Path) -> str | None:
    needed = (folder / CONFIG, *_weight_files(folder), folder / TOKENIZER)
    return next((each.name for each in needed if not each.is_file()), None)


def _from_the_hub(name: str, revision: str | None, downloads: bool, encoder: bool | None) -> Path:
    from huggingface_hub import snapshot_download

    fetch = partial(snapshot_download, name, revision=revision)
    with _asking_the_hub(name):
        with suppress(FileNotFoundError):
            if not _missing_file(folder := Path(fetch(local_files_only=True, allow_patterns=CONFIG))):
                return folder
        if not downloads:
            raise InputError(f"the pretrained model {name!r} is not in the hub's cache on this machine")
        # Gigabytes are fetched only for a model that can be used.
        skeleton(config := read_config(Path(fetch(allow_patterns=CONFIG)), name), name)
        if encoder is not None:
            require_family(config, name, encoder=encoder)
        return Path(fetch(allow_patterns=_DOWNLOADED))


@contextmanager
def _asking_the_hub(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError:
        raise InputError(f"the pretrained model {name!r} is neither a folder nor a name on the hub") from None
    except errors.GatedRepoError:
        raise InputError(
            f"the pretrained model {name!r} is gated: accept its terms on the hub, and log in by `hf auth login` or "
            "HF_TOKEN"
        ) from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(
            f"the pretrained model {name!r} is no folder, and the hub has no such model or revision that you may read"
        ) from None
    except OSError as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the pretrained model {name!r} is no folder, and cannot be fetched from the hub: {cause}"
        ) from None
