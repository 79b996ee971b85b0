"""The `[model]` table."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedmeta.plugin_names import Options, PluginName
from fedmeta.settings import Settings, is_none

TABLES = "tables"
BUILT_IN_MODELS = ("lstm", "transformer", TABLES)
PRETRAINED = "pretrained"
"""`model.name` wherever `model.pretrained` is given."""
_TUNING = {"tune": "lora", "precision": "auto"}
_LORA = {"rank": 8, "adapted": "all"}
_SIZES = ("embedding", "hidden", "layers", "heads", "predicted_words")


class Architecture(Settings):
    """What a model is built from. This part is public, and travels in the plan."""

    name: PluginName = "lstm"
    """The model to train: `lstm`, `transformer`, or `module:factory` for your own. Recommendation has `tables`."""
    embedding: int = Field(32, ge=1, le=8192)
    """The width of a word's embedding, and of the transformer. For `tables` it is that of an id's, by default 8."""
    hidden: int = Field(64, ge=1, le=8192)
    """The width of each LSTM layer, or of the feed-forward layers of the transformer or of `tables`, where the default
    is 32."""
    layers: int = Field(1, ge=1, le=32)
    """The number of LSTM layers, transformer blocks or hidden layers of `tables`."""
    heads: int = Field(2, ge=1, le=256)
    """The number of attention heads in the transformer."""
    predicted_words: int | None = Field(None, ge=3)
    """If set, the model predicts only this many of the first tokens, which are the commonest in a built vocabulary. It
    still reads the others, and each counts as a miss."""
    options: Options = Field(default_factory=dict)
    """The keyword arguments that your own model's factory is called with."""
    tune: Literal["lora", "bias", "head", "embedding", "all"] | None = Field(None, exclude_if=is_none)
    """[What is trained](pretrained.md#what-is-trained) in a pretrained model: `lora`, which is the default, `bias`,
    `head`, `embedding` or `all`."""
    rank: int | None = Field(None, ge=1, le=256, exclude_if=is_none)
    """The rank of LoRA. The default is 8, or 32 in classification."""
    adapted: Literal["all", "attention", "embedding"] | None = Field(None, exclude_if=is_none)
    """The layers that LoRA adapts: `all` the linear ones of the blocks, which is the default, only the input
    projections of `attention`, or only the `embedding` of the tokens, if no output layer is tied to it."""
    precision: Literal["auto", "float32"] | None = Field(None, exclude_if=is_none)
    """With `auto`, the default, a pretrained model's frozen weights and [the LSTM's](performance.md#bfloat16) are
    multiplied in bfloat16 where that is quicker. `float32` never does so. The guarantees are the same with both."""

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN_MODELS

    @property
    def is_pretrained(self) -> bool:
        return self.name == PRETRAINED

    @field_validator("name")
    @classmethod
    def _refuse_unknown_names(cls, name: str) -> str:
        if ":" not in name and name.lower() not in (*BUILT_IN_MODELS, PRETRAINED):
            raise ValueError(
                f'there is no model {name!r}; the choices are lstm, transformer, tables and "module:factory"'
            )
        return name if ":" in name else name.lower()

    @model_validator(mode="after")
    def _refuse_settings_that_have_no_effect(self) -> Self:
        changed = [key for key in _SIZES if getattr(self, key) != Architecture.model_fields[key].default]
        if self.is_pretrained and changed:
            raise ValueError(f"model.{changed[0]} is for the built-in models, and model.pretrained has its own sizes")
        for key in ("tune", *_LORA):
            is_used = self.is_pretrained and (key == "tune" or self.tune in (None, "lora"))
            if not is_used and getattr(self, key) not in (None, _LORA.get(key)):
                raise ValueError(f"model.{key} is for {'' if key == 'tune' else 'LoRA on '}model.pretrained")
        if self.precision and self.name not in ("lstm", PRETRAINED):
            raise ValueError("model.precision is for model.pretrained and the lstm")
        if not self.is_built_in and changed:
            raise ValueError(f"model.{changed[0]} is for the built-in models; a factory takes [model.options]")
        if (self.is_built_in or self.is_pretrained) and self.options:
            raise ValueError(f"model.options is for a factory, and model.name is {self.name!r}")
        if self.name == "lstm" and "heads" in changed:
            raise ValueError("model.heads is for the transformer, and model.name is 'lstm'")
        if self.name == "transformer" and self.embedding % self.heads:
            raise ValueError(f"model.embedding is {self.embedding}, which {self.heads} model.heads cannot share evenly")
        return self


class ModelSettings(Architecture):
    pretrained: str | None = Field(None, min_length=1, exclude_if=is_none)
    """[A pretrained model](pretrained.md) to tune in place of `name`: a folder, or a name on the Hugging Face hub,
    which may end in `@revision`. It brings its own tokenizer."""
    weights: str | None = None
    """A safetensors file or a run folder to start from. If fedmeta wrote that model, its privacy cost is added to this
    run's."""
    warm_start: bool | Literal["auto"] = False
    """If true, training starts from a model that was trained on the public text alone. That costs no budget. With
    `privacy.secure_aggregation` it is the default, if there is public text. `"auto"` is true wherever there is."""

    @model_validator(mode="before")
    @classmethod
    def _name_a_pretrained_model(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        name, is_given = table.get("name", "lstm"), table.get("pretrained") is not None
        if is_given and name not in ("lstm", PRETRAINED):
            raise ValueError("model.name and model.pretrained each say which model to train; give one")
        if not is_given and str(name).lower() == PRETRAINED:
            raise ValueError(
                'model.name is "pretrained"; say which by model.pretrained, such as "distilbert/distilgpt2"'
            )
        return table | {"name": PRETRAINED} if is_given else table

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

    def resolved(self) -> Self:
        """With the defaults that only a pretrained model has."""
        defaults = (_TUNING | _LORA if self.tune in (None, "lora") else _TUNING) if self.is_pretrained else {}
        return self.model_copy(update={key: each for key, each in defaults.items() if getattr(self, key) is None})

    def architecture(self) -> Architecture:
        resolved = self.resolved()
        return Architecture(**{key: getattr(resolved, key) for key in Architecture.model_fields})
