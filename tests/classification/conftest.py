from functools import cache

import pytest

from tests.classification.notes import write_encoder


@pytest.fixture(scope="session")
def encoder_of(tmp_path_factory):
    """The folder of a tiny encoder of a kind. Tests do not change it."""
    return cache(lambda kind: write_encoder(tmp_path_factory.mktemp("encoders") / f"tiny-{kind}", kind))
