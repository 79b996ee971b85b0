import shutil
from pathlib import Path

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working folder: a copy of what the first release stored, moved from where it was written.

    No stored byte is changed. A test tells the product where the data now is, as a user who moved it would.
    """
    home = shutil.copytree(Path(__file__).with_name("first_release"), tmp_path / "home")
    monkeypatch.chdir(home)
    return home
