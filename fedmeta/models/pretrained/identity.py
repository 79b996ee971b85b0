"""How a plan, a statement or a model file names a pretrained model."""

from typing import Self

from pydantic import Field

from fedmeta.errors import InputError
from fedmeta.settings import Settings

DIGEST_PATTERN = r"^[0-9a-f]{64}$"


class _LocatedName(str):
    """Files and messages get only the name."""

    source: str


class Base(Settings):
    """Public. It holds no path, and by itself it makes nothing be read or downloaded."""

    name: str = Field(min_length=1, max_length=256, pattern=r"^[^\p{C}]+$")
    """On the hub, or of its folder."""
    digest: str = Field(pattern=DIGEST_PATTERN)
    """Of its configuration, tokenizer and weights."""
    revision: str | None = Field(None, pattern=r"^[0-9a-f]{40}$")
    """The commit on the hub. None for a folder."""

    @property
    def on_the_hub(self) -> str | None:
        return self.revision and f"{self.name}@{self.revision}"

    def at(self, source: str) -> Self:
        """With the folder or the name on the hub that its host has chosen."""
        name = _LocatedName(self.name)
        name.source = source
        return self.model_copy(update={"name": name})

    @property
    def source(self) -> str:
        if not isinstance(self.name, _LocatedName):
            raise InputError(f"the pretrained model {self.name!r} with the digest {self.digest} was not given")
        return self.name.source
