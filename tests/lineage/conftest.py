import random

import pytest

from tests.lineage.people import WORDS, messages
from tests.support import own_file


@pytest.fixture
def private(tmp_path):
    """The overrides for a publishable run on a user's file."""
    public = tmp_path / "public.txt"
    public.write_text("".join(" ".join(random.Random(line).choices(WORDS[:20], k=8)) + "\n" for line in range(40)))
    return own_file(tmp_path / "chat.jsonl", messages()) | {
        "seed": None,
        "data.public": str(public),
        "data.public_fraction": None,
        "data.public_clients": None,
        "data.validation_fraction": 0.2,
        "evaluation.clients": 2,
        "server.rounds": 2,
    }
