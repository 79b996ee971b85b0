import json

from tokenizers import Tokenizer, models, pre_tokenizers

import fedmeta
from tests.support import chatter, contents, own_file, run_tiny


def test_both_models_words_are_shown_and_text_stays_text(command, tmp_path):
    words = ["<unk>", "red", "[bold]loud[/bold]", "\x1b[2Jwipe", ":smile:"]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save("words.json")
    run_tiny("run", own_file(tmp_path / "chat.jsonl", chatter()) | {"data.tokenizer": "words.json"})
    (tmp_path / "mine.txt").write_text("red :smile: zebra\n")
    before, text = contents(tmp_path), "[/nothing] \x1b]0;title\x07 red"

    status, out, _ = command("suggest", "run", text, "--personalize", "mine.txt")
    found = fedmeta.suggest("run", text, personalize="mine.txt")
    assert status == 0
    assert "\x1b" not in out
    for meta, personal in zip(found.meta, found.personalized, strict=True):
        assert f"{meta.word} {meta.chance:.2%} {personal.word} {personal.chance:.2%}".replace("\x1b", r"\x1b") in out
    assert "on 3 words, of which the model can predict 2" in out
    assert r"read as unknown: [/nothing], \x1b]0;title\x07" in out
    assert contents(tmp_path) == before

    printed = json.loads(command("suggest", "run", text, "--json", "--count", "1").out)
    assert printed["meta"] == [{"word": found.meta[0].word, "chance": found.meta[0].chance, "joins": False}]
    assert "At the start of a text" in command("suggest", "run", "").out
    assert command("suggest", "run", "red", "--personalize", "absent.txt").status == 2
