"""Tokens and certificates, checked before gRPC sees them. No message shows a token."""

import json
import os
import re
import ssl
from pathlib import Path

from adamas.data.shards.flight.addresses import Address, is_loopback
from adamas.errors import AdamasError, failing_to

VARIABLE = "ADAMAS_TOKEN"
CLEARTEXT_VARIABLE = "ADAMAS_CLEARTEXT_HOSTS"
_LONGEST_TOKEN = 1024
_MOST_FILE_BYTES = 4 << 20


def token_of(given: object, origin: str = "token") -> str | None:
    """The given one, or else the environment's."""
    if given is None:
        given, origin = os.environ.get(VARIABLE) or None, VARIABLE
    if given is None:
        return None
    if not isinstance(given, str) or not re.fullmatch(f"[!-~]{{1,{_LONGEST_TOKEN}}}", given.strip()):
        raise AdamasError(
            f"{origin} must be text of 1 to {_LONGEST_TOKEN:,} ASCII letters, digits or signs, with no "
            "spaces."
        )
    return given.strip()


def check_may_send(address: Address) -> None:
    """A token leaves this machine only under TLS, unless the user has named the host."""
    allowed = {host.strip(" []").lower() for host in os.environ.get(CLEARTEXT_VARIABLE, "").split(",")}
    if not (address.is_tls or is_loopback(address.host) or address.host.lower() in allowed):
        raise AdamasError(
            f"The token would cross the network unencrypted to {address}, so nothing was sent. Serve with "
            "--tls-cert and use a grpc+tls:// address. If you trust the network, set "
            f"{CLEARTEXT_VARIABLE}={address.host}."
        )


def token_in(path: Path) -> str | None:
    """The file goes unnamed, since a token is easily given in its place."""
    content = _content(path, "the token's file")  # PowerShell's > writes UTF-16.
    return token_of(content.decode(json.detect_encoding(content), "replace"), "The token in the file")


def header(token: str) -> bytes:
    return f"Bearer {token}".encode()


def identity_in(certificate: Path, key: Path) -> tuple[bytes, bytes]:
    both = _content(certificate, f"the certificate {certificate}"), _content(key, f"the key {key}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password=lambda: b"")
    except OSError:
        raise AdamasError(
            f"{certificate} and {key} must be a certificate and its own key, in PEM and with no password."
        ) from None
    return both


def authority_in(path: Path) -> bytes:
    text = _content(path, f"the certificate {path}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text.decode("ascii", "ignore"))
    except (OSError, ValueError):
        raise AdamasError(f"ca must be a file of certificates in PEM, but {path} is not.") from None
    return text


def _content(path: Path, title: str) -> bytes:
    with failing_to(f"read {title}"), path.open("rb") as file:
        if len(text := file.read(_MOST_FILE_BYTES + 1)) > _MOST_FILE_BYTES:
            raise AdamasError(f"it is past the limit of {_MOST_FILE_BYTES >> 20} MiB.")
    return text
