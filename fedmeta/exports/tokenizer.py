"""The files from which transformers' `AutoTokenizer` gives the ids of training."""

import json
from pathlib import Path

from fedmeta.exports.source import Source
from fedmeta.models.pretrained.families import longest_text
from fedmeta.models.pretrained.files import files_of


def write_auto_tokenizer(source: Source, folder: Path) -> None:
    config, words = files_of(source.tuned().base).config, source.vocabulary
    end = config.eos_token_id[0] if isinstance(config.eos_token_id, list) else config.eos_token_id
    settings = {
        # A model's own class would rebuild the rules in tokenizer.json, and drop the start token.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": words.word(words.start_id),
        "eos_token": words.word(end) if end in range(words.size) else None,
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": longest_text(config),
    }
    source.write_tokenizer(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
