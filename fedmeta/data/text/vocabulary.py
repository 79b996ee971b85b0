"""Turns text into token ids, with a tokenizer that is built from public text or given by the user."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer, decoders, models, processors

from fedmeta.data.settings import LARGEST_VOCABULARY
from fedmeta.data.text import splitting
from fedmeta.data.text.splitting import START as START
from fedmeta.data.text.splitting import UNKNOWN as UNKNOWN
from fedmeta.errors import InputError

LARGEST_TOKENIZER_FILE = 256 << 20
_TOKENS_PER_CHARACTER = 4  # At most, in a tokenizer of bytes.
# In `model`, where `tokenizers` ignores an unknown key.
_OWN_POST_PROCESSOR = "fedmeta_replaced_post_processor"
_OWN_START, _OWN_MARKS = "fedmeta_start_id", "fedmeta_has_own_marks"


class Vocabulary:
    """Ids run from 0 to `size - 1`. No text encodes to `start_id`, which marks the start of a row."""

    def __init__(self, tokenizer: Tokenizer, start_id: int | None = None, has_own_marks: bool = False) -> None:
        """`start_id` is a causal pretrained model's own, and an encoder's tokenizer puts marks around a text itself.

        Any other tokenizer gets `[START]`.
        """
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.has_own_marks = has_own_marks
        if has_own_marks and (start_id := next(iter(tokenizer.encode("").ids), None)) is None:
            raise InputError("it puts no token before a text, whose state an encoder could be read at")
        if isinstance(tokenizer.model, models.BPE):
            tokenizer.model.dropout = None
        if start_id is None and tokenizer.token_to_id(START) is None:
            tokenizer.add_special_tokens([START])
        tokenizer.encode_special_tokens = True
        self._tokenizer, self._has_own_start = tokenizer, start_id is not None
        ids = tokenizer.get_vocab()
        self.size: int = max(ids.values()) + 1
        if self.size > LARGEST_VOCABULARY + 1:  # The start token may be ours.
            raise InputError(f"its ids run to {self.size - 1:,}; the limit is {LARGEST_VOCABULARY:,} tokens")
        self.start_id: int = ids[START] if start_id is None else start_id
        self.unknown_id: int | None = _unknown_id(tokenizer)
        if self.start_id not in ids.values():
            raise InputError(f"it has no token {self.start_id} to start a text with")
        if list(ids.values()).count(self.start_id) > 1:
            raise InputError(f"its ids have gaps, so {START} would share id {self.start_id} with a word")

    @classmethod
    def build(cls, texts: Iterable[str], size: int) -> Self:
        """The commonest words of `texts`: at most `size` tokens, with `[UNK]` and `[START]`."""
        return cls.from_counts(Counter(piece for text in texts for piece in text.split(" ")), size)

    @classmethod
    def from_counts(cls, pieces: Mapping[str, int], size: int) -> Self:
        """The same, from how often each piece of text between two spaces occurs. Ties go by spelling."""
        counts: Counter[str] = Counter()
        for piece, count in pieces.items():
            for word in splitting.split_words(piece):
                counts[word] += count
        return cls.from_words(sorted(counts, key=lambda word: (-counts[word], word))[: max(0, size - 2)])

    @classmethod
    def from_words(cls, words: Iterable[str]) -> Self:
        """`[UNK]`, `[START]`, and then these tokens of `split_words` in their order."""
        return cls(splitting.word_tokenizer(_numbered(words)))

    @classmethod
    def from_json(cls, text: str, start_id: int | None = None, has_own_marks: bool = False) -> Self:
        """What `to_saved_json` changed is undone, so a saved copy has the same `to_json`."""
        content = json.loads(text)
        if _OWN_POST_PROCESSOR in content.get("model", ()):
            text = json.dumps(content | {"post_processor": content["model"][_OWN_POST_PROCESSOR]})
        elif content.get("post_processor") == _adding_start(1) and _has_built_rules(content | {"post_processor": None}):
            text = json.dumps(content | {"post_processor": None})  # Another program has saved it again.
        model = content.get("model", {})
        return cls(Tokenizer.from_str(text), model.get(_OWN_START, start_id), model.get(_OWN_MARKS, has_own_marks))

    @classmethod
    def from_file(cls, path: str | Path, start_id: int | None = None, has_own_marks: bool = False) -> Self:
        try:
            if Path(path).stat().st_size > LARGEST_TOKENIZER_FILE:
                raise InputError(f"it is larger than the limit of {LARGEST_TOKENIZER_FILE >> 20} MiB")
            return cls.from_json(Path(path).read_text(encoding="utf-8-sig"), start_id, has_own_marks)
        except OSError as error:
            raise InputError(f"cannot read the tokenizer {path}: {error.strerror}") from error
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{path} is not a usable tokenizer.json: {error}") from error

    def to_json(self) -> str:
        """What tells one vocabulary from another. Fingerprints and plans hold its hash."""
        return self._json

    @cached_property
    def _json(self) -> str:
        if not self._has_own_start:
            return str(self._tokenizer.to_str())
        content = json.loads(self._tokenizer.to_str())
        content["model"] = ({_OWN_MARKS: True} if self.has_own_marks else {_OWN_START: self.start_id}) | content[
            "model"
        ]
        return json.dumps(content, ensure_ascii=False, separators=(",", ":"))

    def to_saved_json(self) -> str:
        """A standard `tokenizer.json` that gives the ids of training: the start token, and then those of `encode`."""
        if self.has_own_marks:
            return self.to_json()
        content = json.loads(self.to_json())
        content["model"] = {_OWN_POST_PROCESSOR: content["post_processor"], **content["model"]}
        content["post_processor"] = _adding_start(self.start_id, self.word(self.start_id))
        return json.dumps(content, ensure_ascii=False, separators=(",", ":"))

    @cached_property
    def splits_at_spaces(self) -> bool:
        """Whether a text's ids are surely those of its pieces between spaces, as with every built vocabulary."""
        return _has_built_rules(json.loads(self.to_json()))

    @cached_property
    def unit(self) -> splitting.Unit:
        """What its tokens are, to a reader."""
        if not isinstance(self._tokenizer.model, models.WordLevel):
            return "tokens"
        return splitting.unit_of(self.words()) if self.splits_at_spaces else "words"

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with nothing added before or after."""
        try:
            encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        except Exception as error:  # such as a model that lacks its own unknown token
            raise InputError(f"the tokenizer cannot encode the text: {error}") from error
        rows = [encoding.ids for encoding in encodings]
        return [self._without_start(ids) if self.start_id in ids else ids for ids in rows]

    def word(self, token_id: int) -> str:
        """The token that an id stands for."""
        return str(self._tokenizer.id_to_token(token_id) or UNKNOWN)

    def word_ids(self) -> list[int]:
        """Those that stand for text: not the unknown token, the start token or a tokenizer's other special ones."""
        special = {each for each, token in self._tokenizer.get_added_tokens_decoder().items() if token.special}
        return sorted(set(self._tokenizer.get_vocab().values()) - special - {self.unknown_id, self.start_id})

    def words(self) -> list[str]:
        return list(map(self.word, self.word_ids()))

    def pieces(self) -> list[str]:
        """By id, what each token adds after a word, with its space. Nothing for a token that stands for no text."""
        (before, *_), ids = self.encode(["a"])[0] or self.word_ids(), self.word_ids()
        start, pieces = len(self._tokenizer.decode([before])), [""] * self.size
        for token, text in zip(ids, self._tokenizer.decode_batch([[before, each] for each in ids]), strict=True):
            pieces[token] = text[start:]
        return pieces

    def spelled_out(self, ids: Sequence[int]) -> list[str]:
        """What each token of a text adds to it. A character belongs to the token that completes it."""
        stream = decoders.DecodeStream(skip_special_tokens=False)
        return [stream.step(self._tokenizer, each) or "" for each in ids]

    def extended(self, words: Iterable[str]) -> Self:
        """A built vocabulary with these tokens of `split_words` after its own.

        It has the full rules whatever the words are, so that a noisy choice of them cannot make a record blank.
        """
        return type(self)(splitting.with_full_rules(_numbered([*self.words(), *words])))

    @cached_property
    def has_full_rules(self) -> bool:
        """Under them, a record of emoji alone is not blank."""
        return self.splits_at_spaces and bool(self.encode(["\N{GRINNING FACE}"])[0])

    def require_extendable(self) -> None:
        if not self.splits_at_spaces:
            raise InputError(
                "data.private_vocabulary adds whole words to a vocabulary that fedmeta built, and data.tokenizer "
                "splits text in its own way; leave one of them out"
            )

    def unknown_words(self, text: str) -> list[str]:
        """Each once, as the text spells it."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        unknown = (
            text[start:stop].strip() for each, (start, stop) in spans if each in (self.unknown_id, self.start_id)
        )
        return list(dict.fromkeys(filter(None, unknown)))

    def piece_after(self, text: str, ids: Sequence[int], token_id: int) -> tuple[str, bool]:
        """What a token adds after a text with these ids, without the tokenizer's marks, and whether it joins on."""
        if self.splits_at_spaces:
            word = self._tokenizer.decode([token_id])
            return word, splitting.follows_without_space(text, word)
        last = list(ids[-_TOKENS_PER_CHARACTER:])
        before, after = (self._tokenizer.decode(each, skip_special_tokens=False) for each in (last, [*last, token_id]))
        piece = after.removeprefix(before) if after.startswith(before) else self._tokenizer.decode([token_id])
        joins = bool(before[-1:].strip() and piece[:1].strip())
        return piece.strip() or piece or self.word(token_id), joins or splitting.follows_without_space(
            text, piece.strip()
        )

    def _without_start(self, ids: list[int]) -> list[int]:
        # A user's model may hold "[START]" as an ordinary word.
        replaced = (self.unknown_id if token == self.start_id else token for token in ids)
        return [token for token in replaced if token is not None]

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        # A pickled Tokenizer forgets `encode_special_tokens`.
        return self.from_json, (self.to_json(),)


def _numbered(words: Iterable[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(dict.fromkeys([UNKNOWN, START, *words]))}


def _unknown_id(tokenizer: Tokenizer) -> int | None:
    # Models name it in two ways, and Unigram shows it only in its JSON.
    model = json.loads(tokenizer.to_str())["model"]
    unknown: int | None = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    return unknown


def _has_built_rules(content: dict[str, Any]) -> bool:
    blanks = (json.loads(each.to_str()) for each in splitting.blank_tokenizers())
    return content["model"].get("type") == "WordLevel" and any(
        all(content.get(key) == blank[key] for key in blank if key != "model") for blank in blanks
    )


def _adding_start(start_id: int, start: str = START) -> object:
    """A post-processor, as JSON."""
    holder = Tokenizer(models.WordLevel())
    holder.post_processor = processors.TemplateProcessing(
        single=f"{START} $A",
        pair=f"{START} $A {START}:1 $B:1",
        special_tokens=[{"id": START, "ids": [start_id], "tokens": [start]}],
    )
    return json.loads(holder.to_str())["post_processor"]
