"""The `[model]` table."""

from typing import Literal

from pydantic import Field

from fedmeta.settings import Settings


class ModelSettings(Settings):
    name: Literal["lstm"] = "lstm"
    """The architecture."""
    embedding: int = Field(32, ge=1, le=8192)
    """The width of a word's embedding."""
    hidden: int = Field(64, ge=1, le=8192)
    """The width of each LSTM layer."""
    layers: int = Field(1, ge=1, le=32)
    """The number of LSTM layers."""
    predicted_words: int | None = Field(None, ge=3)
    """Predict only the first so many tokens, the commonest in a built vocabulary. The rest are read, and missed."""
