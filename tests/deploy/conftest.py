import pytest

from tests.commands import run_command


@pytest.fixture(scope="session")
def fedmeta_in():
    return run_command
