"""What a coordinator sends to a site. All of it is public."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError, field_validator

from fedmeta.deploy.address import split_address
from fedmeta.errors import InputError
from fedmeta.protocol.plan import Plan
from fedmeta.settings import Settings

INVITATION_FILE = "invitation.json"


class Invitation(Settings):
    """It lies in a folder with `ca.crt` and `tokenizer.json`."""

    version: Literal[1] = 1
    address: str
    plan: Plan
    nominal_records: int | None
    """The size that the scenario was tuned for. A site may choose another."""
    held_back_records: int

    @field_validator("address")
    @classmethod
    def _require_host_and_port(cls, address: str) -> str:
        split_address(address)
        return address


def read_invitation(folder: Path) -> Invitation:
    path = folder / INVITATION_FILE
    try:
        return Invitation.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; name the folder that the coordinator sent") from None
    except (ValidationError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not an invitation that this fedmeta can read: {error}") from None
