"""A site's identity in secure aggregation: its secret on disk, and its public key as a line of text."""

import hashlib
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress

from fedmeta.deploy.folders import SiteFolder, close_to_others
from fedmeta.errors import InputError
from fedmeta.files import write_atomically
from fedmeta.masking.identity import PUBLIC_BYTES, Identity
from fedmeta.masking.wire import KEY_BYTES

_PREFIX = "masking1-"
# Without it, a slip in copying would show only in a round that is already charged.
_CHECKSUM_BYTES = 5


def ensure_masking_secret(folder: SiteFolder) -> None:
    if not folder.masking_secret.exists():
        close_to_others(folder.masking_secret.parent)
        write_atomically(folder.masking_secret, secrets.token_hex(KEY_BYTES))


def read_identity(folder: SiteFolder) -> Identity:
    path = folder.masking_secret
    try:
        return Identity(bytes.fromhex(path.read_text(encoding="ascii")))
    except OSError as error:
        raise InputError(
            f"cannot read the masking secret {path}: {error.strerror}. If an earlier fedmeta made this site, "
            "run `fedmeta deploy upgrade` in its folder"
        ) from None
    except ValueError:
        raise InputError(
            f"the masking secret {path} is damaged; delete it, run `fedmeta deploy upgrade`, and give the other sites "
            "the new key"
        ) from None


def masking_key(folder: SiteFolder) -> str:
    return format_key(read_identity(folder).public)


def format_key(public: bytes) -> str:
    return _PREFIX + urlsafe_b64encode(public + hashlib.sha256(public).digest()[:_CHECKSUM_BYTES]).decode()


def parse_key(text: str) -> bytes | None:
    """None for anything that `format_key` did not write."""
    with suppress(ValueError):
        public = urlsafe_b64decode(text.removeprefix(_PREFIX))[:PUBLIC_BYTES]
        if len(public) == PUBLIC_BYTES and format_key(public) == text:
            return public
    return None
