"""The rules by which a built vocabulary splits text. They are regular expressions, so `tokenizer.json` holds them all.

No rule looks past a space or at another text, and none has a dictionary.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

UNKNOWN = "[UNK]"
START = "[START]"

Unit = Literal["words", "characters", "words and characters", "tokens"]

# Scripts that put no space between words are read a character at a time.
_HAN_AND_KANA = r"\p{Han}\p{Hiragana}\p{Katakana}"
_SOUTHEAST_ASIAN = r"[\p{L}&&[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
# Kana's signs of length, voice and repetition, which Unicode gives to no one script.
_KANA_SIGNS = "\u3006\u3031-\u3035\u30fc"
_UNSPACED = f"[{_HAN_AND_KANA}{_KANA_SIGNS}{_SOUTHEAST_ASIAN}]"
_ENDS_UNSPACED = (
    rf"(?:{_UNSPACED}\p{{M}}*|[{chr(0x3001)}-{chr(0x303F)}{chr(0xFF01)}-{chr(0xFF65)}])[\p{{P}}\p{{Cf}}]*\z"
)

# As a reader counts characters: a kana with its small one, and a consonant with its vowels and what is stacked on it.
_KANA = r"[\p{Hiragana}\p{Katakana}]" + "[ぁぃぅぇぉゃゅょァィゥェォャュョ]?\u30fc*"
_LEADING_VOWELS, _TRAILING_VOWELS = "\u0e40-\u0e44\u0ec0-\u0ec4", "\u0e30\u0e32\u0e33\u0e45\u0eb0\u0eb2\u0eb3"
_STACKED = f"[\u1039\u17d2]{_SOUTHEAST_ASIAN}"
_CLUSTER = rf"[{_LEADING_VOWELS}]?{_SOUTHEAST_ASIAN}(?:{_STACKED}|[\p{{M}}{_TRAILING_VOWELS}])*"

# Not the signs of copyright, which are punctuation in plain text.
_PICTURE = r"[\p{Extended_Pictographic}&&[^©®]]"
_SKIN_TONES, _TAGS, _FLAG_LETTERS = "\U0001f3fb-\U0001f3ff", "\U000e0020-\U000e007f", "\U0001f1e6-\U0001f1ff"
_EMOJI_PART = f"{_PICTURE}[{_SKIN_TONES}{_TAGS}]*"
_EMOJI = f"[{_FLAG_LETTERS}]{{2}}|[0-9#*]\u20e3|{_EMOJI_PART}(?:\u200d{_EMOJI_PART})*"
# Where an emoji needs the selector that asks for a picture. Keyboards differ in sending it, so tokens leave it out.
_LACKS_SELECTOR = rf"(?<=[{_PICTURE}&&\P{{Emoji_Presentation}}])(?![{_SKIN_TONES}])|(?={chr(0x20E3)})"

# Persian's non-joiner and Hebrew's marks of abbreviation are parts of a word's spelling.
_WITHIN_WORDS = "['\u200c\u05f4]|(?<=\\p{Hebrew})\"(?=\\p{Hebrew})"
# Soft hyphens, direction marks, variation selectors, Arabic's stretching stroke, and a joiner that joins no emoji.
_UNSEEN = (
    "[\u00ad\u034f\u061c\u0640\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]"
    f"|\u200d(?!{_PICTURE})"
)
_NEEDS_FULL_RULES = rf"{_UNSPACED}|{_EMOJI}|[\p{{Arabic}}\p{{Hebrew}}{chr(0x200C)}]"

_LEAST_SHARE_NAMED = 0.05


def split_words(text: str) -> list[str]:
    """The tokens that a vocabulary is chosen from. They depend on this text alone."""
    reader = _reader()
    return [word for word, _ in reader.pre_tokenizer.pre_tokenize_str(reader.normalizer.normalize_str(text))]


def spans_of_words(text: str) -> list[tuple[int, int]]:
    """Where those tokens stand in the text."""
    return list(_locator().encode(text).offsets)


def fold(text: str) -> str:
    """In the one spelling that a vocabulary has for it."""
    return str(_reader().normalizer.normalize_str(text))


def word_tokenizer(ids: Mapping[str, int]) -> Tokenizer:
    """For tokens of `split_words`.

    Without an emoji or a word of a script that needs the full rules, it gets the plain ones. They are quicker, and
    drop an emoji as they do punctuation, where the full ones could only call it unknown.
    """
    return (with_full_rules if _holds(_NEEDS_FULL_RULES, " ".join(ids)) else _with_plain_rules)(ids)


def blank_tokenizers() -> tuple[Tokenizer, Tokenizer]:
    """One with each set of rules."""
    return _with_plain_rules({}), with_full_rules({})


def unit_of(words: Iterable[str]) -> Unit:
    """What the tokens of a built vocabulary are."""
    are_characters = [not word.isascii() and _holds(_UNSPACED, word) for word in words]
    share = sum(are_characters) / max(1, len(are_characters))
    if share < _LEAST_SHARE_NAMED:
        return "words"
    return "characters" if share > 1 - _LEAST_SHARE_NAMED else "words and characters"


def follows_without_space(text: str, word: str) -> bool:
    return _holds(_ENDS_UNSPACED, text) and _holds(rf"\A{_UNSPACED}", word)


def _with_plain_rules(ids: Mapping[str, int]) -> Tokenizer:
    """Approvals and checkpoints hold a hash of these rules, so not a character of them may change."""
    letters = rf"(?:[\p{{L}}\p{{N}}&&[^{_HAN_AND_KANA}{_SOUTHEAST_ASIAN}]]\p{{M}}*)+"
    word = rf"[{_HAN_AND_KANA}]|{_SOUTHEAST_ASIAN}\p{{M}}*|{letters}(?:'{letters})*"
    return _tokenizer(ids, _folding("\u2018\u2019\u02bc", "[\u00ad\u200d-\u200f\u2060\ufeff]|"), word)


def with_full_rules(ids: Mapping[str, int]) -> Tokenizer:
    # A combining mark belongs to the letter before it, unless it makes a digit an emoji.
    letters = f"(?:[\\p{{L}}\\p{{N}}&&[^{_UNSPACED}]](?!\u20e3)\\p{{M}}*)+"
    word = f"{_EMOJI}|{_KANA}|{_CLUSTER}|{_UNSPACED}|{letters}(?:(?:{_WITHIN_WORDS}){letters})*"
    steps = [
        _replacing(_UNSEEN, ""),  # First, since one may stand between a letter and its accent.
        *_folding("\u2018\u2019\u02bc\u05f3"),
        _replacing("\u0e4d\u0e32", "\u0e33"),  # NFKC takes these vowels apart, as no Thai or Lao writer does.
        _replacing("\u0ecd\u0eb2", "\u0eb3"),
    ]
    tokenizer = _tokenizer(ids, steps, word)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.WordPiece(prefix=" ", cleanup=False),  # No token has that prefix, so each gets a space.
            decoders.Fuse(),
            decoders.Replace(Regex(rf"{_UNSPACED}\p{{M}}*\K (?={_UNSPACED})"), ""),
            decoders.Replace(Regex(_LACKS_SELECTOR), "\ufe0f"),
        ]
    )
    return tokenizer


def _folding(apostrophes: str, also_dropped: str = "") -> list[normalizers.Normalizer]:
    return [
        normalizers.NFKC(),
        normalizers.Lowercase(),
        _replacing(f"[{apostrophes}]", "'"),
        _replacing(f"{also_dropped}(?<=i)\u0307", ""),  # The dot that a Turkish capital I leaves on its lower case.
        _replacing("(?<=\\p{Greek})\u03c3(?!\\p{L})", "\u03c2"),  # Greek's final sigma.
    ]


def _tokenizer(ids: Mapping[str, int], steps: list[normalizers.Normalizer], word: str) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(dict(ids), unk_token=UNKNOWN))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(word), behavior="removed", invert=True)
    return tokenizer


@cache
def _reader() -> Tokenizer:
    return with_full_rules({})


@cache
def _locator() -> Tokenizer:
    return with_full_rules({UNKNOWN: 0})


@cache
def _replacing(pattern: str, content: str) -> normalizers.Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def _holds(pattern: str, text: str) -> bool:
    """Python's own expressions know no scripts."""
    return bool(_replacing(pattern, "").normalize_str(text) != text)
