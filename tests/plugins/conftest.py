import sys

import pytest

from tests.cli.conftest import command  # noqa: F401


@pytest.fixture(autouse=True)
def forgotten_imports(monkeypatch, tmp_path_factory):
    """Each test finds its plug-ins as a new process would."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(tmp_path_factory.getbasetemp())):
            del sys.modules[name]
