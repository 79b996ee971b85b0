"""The files from which transformers' `AutoTokenizer` gives the ids of training."""

import json
from pathlib import Path

from fedmeta.exports.classifier import input_names
from fedmeta.exports.source import Source
from fedmeta.models.pretrained.encoder import TunedEncoder
from fedmeta.models.pretrained.families import longest_text
from fedmeta.models.pretrained.files import files_of


def write_auto_tokenizer(source: Source, folder: Path) -> None:
    tuned = source.tuned()
    settings = {
        # A model's own class would rebuild the rules in tokenizer.json, and drop the start token.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        **(_for_labels(source, tuned) if isinstance(tuned, TunedEncoder) else _for_next_words(source)),
    }
    source.write_tokenizer(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def padding_id(source: Source) -> int:
    """Any token will do under the mask, but RoBERTa counts positions by its own."""
    own, words = files_of(source.tuned().base).config.pad_token_id, source.vocabulary
    return int(own) if own in range(words.size) else words.start_id


def _for_labels(source: Source, tuned: TunedEncoder) -> dict[str, object]:
    return {
        "pad_token": source.vocabulary.word(padding_id(source)),
        "model_input_names": input_names(tuned),
        "model_max_length": source.task.window,  # So `truncation=True` cuts a text where training did.
    }


def _for_next_words(source: Source) -> dict[str, object]:
    config, words = files_of(source.tuned().base).config, source.vocabulary
    end = config.eos_token_id[0] if isinstance(config.eos_token_id, list) else config.eos_token_id
    return {
        "bos_token": words.word(words.start_id),
        "eos_token": words.word(end) if end in range(words.size) else None,
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": longest_text(config),
    }
