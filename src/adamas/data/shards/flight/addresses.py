"""The addresses of served data sets. This module needs no PyArrow, so any source can be tested for one."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from adamas.errors import AdamasError

_MAX_SERVERS = 64
_SCHEME = re.compile(r"grpc(\+\w+)?://")
_ADDRESS = re.compile(
    r"grpc(?P<transport>\+tcp|\+tls)?://(?P<host>[\w.-]{1,253}|\[[\da-fA-F:.]{2,45}\]):(?P<port>\d{1,5})"
    r"(?:/(?P<name>[^/?#@]{0,1000})/?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_tls: bool
    name: str = ""
    """The data set's name. It may be empty if the server has only one."""

    @property
    def location(self) -> str:
        """The server's URI, without the data set's name."""
        scheme = "grpc+tls" if self.is_tls else "grpc"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}://{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.location}/{quote(self.name, safe='', errors='replace')}".removesuffix("/")


def is_served(source: object) -> bool:
    """Return whether `source` is meant as an address or a list of addresses, even if it is malformed."""
    if isinstance(source, list | tuple):  # It may be a long list of rows, so only its ends are looked at.
        return any(isinstance(end, str) and is_served(end) for end in (*source[:1], *source[-1:]))
    return isinstance(source, str) and bool(_SCHEME.match(source))


def parse_addresses(source: object) -> list[Address]:
    """Parse one address, or a list of them."""
    entries = source if isinstance(source, list | tuple) else [source]
    if len(entries) > _MAX_SERVERS:
        raise AdamasError(f"There are {len(entries):,} addresses, past the limit of {_MAX_SERVERS}.")
    return [_parse(entry) for entry in entries]


def _parse(entry: object) -> Address:
    match = _ADDRESS.fullmatch(entry) if isinstance(entry, str) else None
    if match and 0 < int(match["port"]) < 1 << 16:
        is_tls = match["transport"] == "+tls"
        return Address(match["host"].strip("[]"), int(match["port"]), is_tls, unquote(match["name"] or ""))
    shown = repr(entry)[:80]
    if isinstance(entry, str) and re.search("[@?#]", entry):  # It may hold a secret.
        shown = "one with a user or a query. A token goes in token= or ADAMAS_TOKEN"
    raise AdamasError(
        f"Expected an address such as grpc://HOST:PORT/NAME or grpc+tls://HOST:PORT/NAME, but got {shown}."
    )


def pin_localhost(host: str) -> str:
    """Replace "localhost" with its number, so that no resolver can send it elsewhere."""
    return "127.0.0.1" if host.lower() == "localhost" else host


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(pin_localhost(host)).is_loopback
    except ValueError:
        return False
