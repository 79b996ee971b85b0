"""The `[model]` table."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmeta.plugin_names import Options, PluginName
from fedmeta.settings import Settings

BUILT_IN_MODELS = ("lstm", "transformer")
_SIZES = ("embedding", "hidden", "layers", "heads", "predicted_words")


class Architecture(Settings):
    """What a model is built from. This part is public, and travels in the plan."""

    name: PluginName = "lstm"
    """The model to train: `lstm`, `transformer`, or `module:factory` for your own."""
    embedding: int = Field(32, ge=1, le=8192)
    """The width of a word's embedding, and of the transformer."""
    hidden: int = Field(64, ge=1, le=8192)
    """The width of each LSTM layer, or of the transformer's feed-forward layers."""
    layers: int = Field(1, ge=1, le=32)
    """The number of LSTM layers or transformer blocks."""
    heads: int = Field(2, ge=1, le=256)
    """The number of attention heads in the transformer."""
    predicted_words: int | None = Field(None, ge=3)
    """If set, the model predicts only this many of the first tokens, which are the commonest in a built vocabulary. It
    still reads the others, and each counts as a miss."""
    options: Options = Field(default_factory=dict)
    """The keyword arguments that your own model's factory is called with."""

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN_MODELS

    @field_validator("name")
    @classmethod
    def _refuse_unknown_names(cls, name: str) -> str:
        if ":" not in name and name.lower() not in BUILT_IN_MODELS:
            raise ValueError(f'there is no model {name!r}; the choices are lstm, transformer and "module:factory"')
        return name if ":" in name else name.lower()

    @model_validator(mode="after")
    def _refuse_settings_that_have_no_effect(self) -> Self:
        changed = [key for key in _SIZES if getattr(self, key) != Architecture.model_fields[key].default]
        if not self.is_built_in and changed:
            raise ValueError(f"model.{changed[0]} is for the built-in models; a factory takes [model.options]")
        if self.is_built_in and self.options:
            raise ValueError(f"model.options is for a factory, and model.name is {self.name!r}")
        if self.name == "lstm" and "heads" in changed:
            raise ValueError("model.heads is for the transformer, and model.name is 'lstm'")
        if self.name == "transformer" and self.embedding % self.heads:
            raise ValueError(f"model.embedding is {self.embedding}, which {self.heads} model.heads cannot share evenly")
        return self


class ModelSettings(Architecture):
    weights: str | None = None
    """A safetensors file or a run folder to start from. If fedmeta wrote that model, its privacy cost is added to this
    run's."""
    warm_start: bool | Literal["auto"] = False
    """If true, training starts from a model that was trained on the public text alone. That costs no budget. With
    `privacy.secure_aggregation` it is the default, if there is public text. `"auto"` is true wherever there is."""

    @field_validator("warm_start", mode="before")
    @classmethod
    def _refuse_other_answers(cls, value: Any) -> Any:
        if not isinstance(value, bool) and value != "auto":
            raise ValueError(f'model.warm_start is {value!r}; it must be true, false or "auto"')
        return value

    @model_validator(mode="after")
    def _refuse_two_starts(self) -> Self:
        if self.warm_start is True and self.weights is not None:
            raise ValueError("model.weights and model.warm_start each say what to start from; give one")
        return self

    def architecture(self) -> Architecture:
        return Architecture(**{key: getattr(self, key) for key in Architecture.model_fields})
