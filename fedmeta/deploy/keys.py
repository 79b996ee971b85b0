"""A coordinator's certificates and a site's key pair. Each private key is made where it will stay."""

import ipaddress
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_public_key,
)

from fedmeta.deploy.folders import CoordinatorFolder, SiteFolder
from fedmeta.errors import InputError
from fedmeta.files import open_private

_VALID_FOR = timedelta(days=5 * 365)
# The proxy checks the SuperLink's certificate for the first, and the SuperLink's own helpers for the last.
_INNER_HOSTS = ("superlink", "localhost", "127.0.0.1")
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


def write_certificates(folder: CoordinatorFolder, host: str) -> None:
    """The authority signs one certificate, and its key is never stored."""
    authority_key, server_key = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))

    def certificate(name: str, key: ec.EllipticCurvePrivateKey, purpose: x509.ExtensionType) -> bytes:
        now, is_authority = datetime.now(UTC), key is authority_key
        builder = (
            x509.CertificateBuilder()
            .issuer_name(x509.Name.from_rfc4514_string("CN=fedmeta authority"))
            .subject_name(x509.Name.from_rfc4514_string(f"CN=fedmeta {name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _VALID_FOR)
            .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
            .add_extension(purpose, critical=is_authority)
        )
        return builder.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM)

    hosts = x509.SubjectAlternativeName(map(_host_name, dict.fromkeys([host, *_INNER_HOSTS])))
    _write_secret(folder.private_key, server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    folder.authority.write_bytes(certificate("authority", authority_key, _SIGNS_CERTIFICATES))
    folder.certificate.write_bytes(certificate("coordinator", server_key, hosts))


def write_site_keys(folder: SiteFolder) -> None:
    key = ec.generate_private_key(ec.SECP384R1())
    _write_secret(folder.private_key, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    folder.public_key.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n")


def ensure_runner_secret(path: Path) -> None:
    """A SuperNode hands its tasks only to whoever holds this."""
    if not path.exists():
        _write_secret(path, secrets.token_hex(32).encode())


def read_runner_secret(path: Path) -> bytes:
    """Byte for byte, as the SuperNode reads it."""
    try:
        secret = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot read the runner's secret {path}: {error.strerror}. If an earlier fedmeta made this site, "
            "run `fedmeta deploy upgrade` in its folder"
        ) from None
    if not secret:
        raise InputError(f"the runner's secret {path} is empty; delete it, and run `fedmeta deploy upgrade`")
    return secret


def read_public_key(path: Path) -> bytes:
    """In the form by which a SuperLink knows a node."""
    try:
        key = load_ssh_public_key(path.read_text(encoding="utf-8-sig").strip().encode())
    except OSError as error:
        raise InputError(f"cannot read the public key {path}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(f"{path} is not a site's public key; that is keys/site.pub, a line that starts with ecdsa-")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _host_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    return x509.DNSName(host)


def _write_secret(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_private(path, "wb") as file:
        file.write(content)
