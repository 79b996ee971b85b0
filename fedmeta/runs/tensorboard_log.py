"""The optional copy of `metrics.jsonl` that TensorBoard reads."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from fedmeta.errors import InputError
from fedmeta.files import PRIVATE_FOLDER
from fedmeta.runs.folder import RunFolder
from fedmeta.simulation.settings import SimulationSettings

Log = Callable[[Mapping[str, Any]], None]
"""Takes a line of `metrics.jsonl`."""


def require_tensorboard(settings: SimulationSettings) -> None:
    if settings.tensorboard and find_spec("tensorboard") is None:
        raise InputError(
            "simulation.tensorboard is on, and TensorBoard is not installed; "
            'run `pip install ".[tensorboard]"` in the fedmeta repository'
        )


@contextmanager
def tensorboard_log(settings: SimulationSettings, folder: RunFolder) -> Iterator[Log]:
    """Begins with the rounds that the folder holds, so that a resumed run shows each round once."""
    if not settings.tensorboard:
        yield lambda entry: None
        return
    from torch.utils.tensorboard import SummaryWriter

    folder.tensorboard.mkdir(PRIVATE_FOLDER, exist_ok=True)
    for earlier in folder.tensorboard.glob("events.out.tfevents.*"):
        earlier.unlink()
    # Purging makes a TensorBoard that is already open forget the earlier files too.
    with SummaryWriter(folder.tensorboard, purge_step=0) as writer:

        def log(entry: Mapping[str, Any]) -> None:
            for tag, value in _scalars(entry).items():
                writer.add_scalar(tag, value, entry["round"])
            writer.flush()

        for entry in folder.read_metrics():
            log(entry)
        yield log


def _scalars(entry: Mapping[str, Any]) -> dict[str, float]:
    values = {f"round/{key}": entry[key] for key in ("updates", "seconds", "clip")}
    for group, members in entry.items():
        if isinstance(members, dict):
            values |= {f"{group}/{name}": value for name, value in members.items()}
    return {tag: value for tag, value in values.items() if value is not None}
