"""A client's long-term keys, and what they do: agree on a link, seal messages over it, and sign."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedmeta.masking.wire import KEY_BYTES, ProtocolError, digest

PUBLIC_BYTES = 2 * KEY_BYTES
SIGNATURE_BYTES = 64
_NONCE_BYTES = 12
SEAL_BYTES = _NONCE_BYTES + 16
"""What sealing adds to a message."""


class Identity:
    """An X25519 key and an Ed25519 key, both from one secret of 32 bytes."""

    def __init__(self, secret: bytes) -> None:
        if len(secret) != KEY_BYTES:
            raise ValueError(f"an identity's secret has {len(secret)} bytes; it must have {KEY_BYTES}")
        self._agreeing = X25519PrivateKey.from_private_bytes(digest(b"fedmeta agreement key", secret))
        self._signing = Ed25519PrivateKey.from_private_bytes(digest(b"fedmeta signing key", secret))
        self.public = self._agreeing.public_key().public_bytes_raw() + self._signing.public_key().public_bytes_raw()

    def link(self, peer: bytes, context: bytes) -> bytes:
        """A secret that only this identity and the peer can compute."""
        return digest(b"link", context, agree(self._agreeing, peer[:KEY_BYTES]), *sorted([self.public, peer]))

    def sign(self, statement: bytes) -> bytes:
        return self._signing.sign(statement)


@dataclass(frozen=True)
class Credentials:
    """What a client knows without asking the server."""

    name: str
    identity: Identity
    peer: Callable[[str], bytes | None]
    """A name's public identity, or None. It is asked for every name of the cohort, the client's own included."""
    draw: bytes | None
    """32 public random bytes that the server cannot choose, which order the ring. None gives the complete graph."""


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise ProtocolError("a public key is not fit for key agreement") from None


def verify(peer: bytes, statement: bytes, signature: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(peer[KEY_BYTES:]).verify(signature, statement)
    except (InvalidSignature, ValueError):
        raise ProtocolError("a signature does not confirm the survivors that this client was told") from None


def seal(link: bytes, sender: int, subject: bytes, content: bytes) -> bytes:
    """Only the other end of the link can open it, and only if it expects the same sender and subject."""
    nonce = secrets.token_bytes(_NONCE_BYTES)  # Random, since both ends seal under one key.
    return nonce + AESGCM(link).encrypt(nonce, content, sender.to_bytes(4) + subject)


def unseal(link: bytes, sender: int, subject: bytes, box: bytes) -> bytes:
    try:
        return AESGCM(link).decrypt(box[:_NONCE_BYTES], box[_NONCE_BYTES:], sender.to_bytes(4) + subject)
    except InvalidTag:
        raise ProtocolError("a peer's sealed message was altered, or the peer was told something else") from None
