"""Reading and checking tokens and certificates, before gRPC sees them. No message shows a token."""

import json
import os
import re
import ssl
from pathlib import Path

from adamas.data.shards.flight.addresses import Address, is_loopback
from adamas.errors import AdamasError, failing_to

TOKEN_VARIABLE = "ADAMAS_TOKEN"
_CLEARTEXT_VARIABLE = "ADAMAS_CLEARTEXT_HOSTS"
_MAX_TOKEN_LENGTH = 1024
_MAX_FILE_BYTES = 4 << 20


def resolve_token(token: object) -> str | None:
    """Return the checked token. If it is None, return the environment's, or None if there is none."""
    if token is not None:
        return _check_token(token, "token")
    token = os.environ.get(TOKEN_VARIABLE)
    return _check_token(token, TOKEN_VARIABLE) if token else None


def read_token(path: Path) -> str:
    # Errors do not name the file, since a token is easily given in place of its path.
    content = _read(path, "the token's file")
    text = content.decode(json.detect_encoding(content), "replace")  # PowerShell's > writes UTF-16.
    return _check_token(text, "The token in the file")


def _check_token(token: object, origin: str) -> str:
    if not isinstance(token, str) or not re.fullmatch(f"[!-~]{{1,{_MAX_TOKEN_LENGTH}}}", token.strip()):
        raise AdamasError(
            f"{origin} must be text of 1 to {_MAX_TOKEN_LENGTH:,} ASCII letters, digits or signs, with no "
            "spaces."
        )
    return token.strip()


def check_may_send_token(address: Address) -> None:
    """Raise if a token would leave this machine without TLS, for a host that the user has not allowed."""
    allowed = {host.strip(" []").lower() for host in os.environ.get(_CLEARTEXT_VARIABLE, "").split(",")}
    if not (address.is_tls or is_loopback(address.host) or address.host.lower() in allowed):
        raise AdamasError(
            f"The token would cross the network unencrypted to {address}, so nothing was sent. Serve with "
            "--tls-cert and use a grpc+tls:// address. If you trust the network, set "
            f"{_CLEARTEXT_VARIABLE}={address.host}."
        )


def bearer_header(token: str) -> bytes:
    return f"Bearer {token}".encode()


def read_identity(certificate: Path, key: Path) -> tuple[bytes, bytes]:
    """Return a server's certificate and its private key, after checking that they belong together."""
    identity = _read(certificate, f"the certificate {certificate}"), _read(key, f"the key {key}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password=lambda: b"")
    except OSError:
        raise AdamasError(
            f"{certificate} and {key} must be a certificate and its own key, in PEM and with no password."
        ) from None
    return identity


def read_authority(path: Path) -> bytes:
    """Return the certificates that a client is to trust."""
    text = _read(path, f"the certificate {path}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text.decode("ascii", "ignore"))
    except (OSError, ValueError):
        raise AdamasError(f"ca must be a file of certificates in PEM, but {path} is not.") from None
    return text


def _read(path: Path, description: str) -> bytes:
    with failing_to(f"read {description}"), path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise AdamasError(f"it is past the limit of {_MAX_FILE_BYTES >> 20} MiB.")
    return content
