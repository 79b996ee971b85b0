import sys

import pytest
import torch

import fedmeta
from tests.support import tiny


@pytest.mark.parametrize("command", [fedmeta.run, fedmeta.compare, fedmeta.sweep])
@pytest.mark.parametrize(
    ("simulation", "cause"),
    [({"tensorboard": True}, r'pip install "\.\[tensorboard\]"'), ({"device": "cuda"}, "finds no GPU")],
)
def test_where_the_machine_lacks_what_is_asked_for_nothing_is_written(
    tmp_path, monkeypatch, command, simulation, cause
):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    scored = {"sweep.seeds": [1], "data.validation_fraction": 0.2, "evaluation.clients": 2}
    with pytest.raises(fedmeta.InputError, match=cause):
        command(tiny(scored | {"simulation": simulation}), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
