"""Where a data set is served. Telling an address from other sources needs no PyArrow."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from adamas.errors import AdamasError

MOST_SERVERS = 64
_SCHEME = re.compile(r"grpc(\+\w+)?://")
_ADDRESS = re.compile(
    r"grpc(\+tcp|\+tls)?://([\w.-]{1,253}|\[[\da-fA-F:.]{2,45}\]):(\d{1,5})(?:/([^/?#@]{0,1000})/?)?",
    re.ASCII,
)


def is_served(source: object) -> bool:
    """Whether this is meant as an address, or a list of them."""
    if isinstance(source, list | tuple):
        return any(isinstance(end, str) and is_served(end) for end in (*source[:1], *source[-1:]))
    return isinstance(source, str) and bool(_SCHEME.match(source))


def numeric(host: str) -> str:
    """So that no resolver has a say in what localhost is."""
    return "127.0.0.1" if host.lower() == "localhost" else host


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(numeric(host)).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    is_tls: bool
    name: str = ""
    """Empty for a server's only data set."""

    @property
    def location(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"grpc{'+tls' * self.is_tls}://{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.location}/{quote(self.name, safe='', errors='replace')}".removesuffix("/")


def addresses_of(source: object) -> list[Address]:
    given = source if isinstance(source, list | tuple) else [source]
    if len(given) > MOST_SERVERS:
        raise AdamasError(f"There are {len(given):,} addresses, past the limit of {MOST_SERVERS}.")
    return [_parsed(each) for each in given]


def _parsed(given: object) -> Address:
    found = _ADDRESS.fullmatch(given) if isinstance(given, str) else None
    if found and 0 < int(found[3]) < 1 << 16:
        return Address(found[2].strip("[]"), int(found[3]), found[1] == "+tls", unquote(found[4] or ""))
    came = repr(given)[:80]
    if isinstance(given, str) and {*given} & {*"@?#"}:  # It may hold a secret.
        came = "one with a user or a query. A token goes in token= or ADAMAS_TOKEN"
    raise AdamasError(
        f"Expected an address such as grpc://HOST:PORT/NAME or grpc+tls://HOST:PORT/NAME, but got {came}."
    )
