"""The buffers of correlated noise on disk. Whoever reads them can remove the noise, so they have their own folder."""

import secrets
from pathlib import Path

import safetensors.torch
from torch import Tensor

from fedmeta.files import PRIVATE_FOLDER, make_private, sync_folder, write_atomically

NAME_PATTERN = r"^noise-[0-9a-f]{32}\.safetensors$"


class SecretState:
    """Each save has a random name, which its checkpoint records, so a state never meets another round or run."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "secret"

    def write(self, state: dict[str, Tensor]) -> str:
        name = f"noise-{secrets.token_hex(16)}.safetensors"
        self.folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
        make_private(self.folder)
        sync_folder(self.folder.parent)
        write_atomically(self.folder / name, safetensors.torch.save(state))
        return name

    def read(self, name: str) -> dict[str, Tensor] | None:
        """None if it is gone."""
        try:
            return safetensors.torch.load((self.folder / name).read_bytes())
        except FileNotFoundError:
            return None

    def keep_only(self, name: str | None) -> None:
        """Delete every other state, a half-written one too, and the folder once it is empty."""
        if not self.folder.is_dir():
            return
        for file in self.folder.glob("noise-*.safetensors*"):
            if file.name != name:
                file.unlink()
        sync_folder(self.folder)
        if not any(self.folder.iterdir()):
            self.folder.rmdir()
