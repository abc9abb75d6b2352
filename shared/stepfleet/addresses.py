"""Which addresses a manifest, a request or a model may send Stepfleet to. Nothing here does I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from stepfleet.errors import RefusedError

Address = IPv4Address | IPv6Address

MAX_URL_LENGTH = 8192
HOW_TO_ALLOW = "The operator can list it in `allow_hosts` under [outbound]."

_PORTS = {"http": 80, "https": 443}
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Python calls some of these global, depending on its version.
_NOT_PUBLIC = [
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("2001::/23"),  # Teredo and other protocol assignments
    ip_network("2002::/16"),  # 6to4
    ip_network("3fff::/20"),
]
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# The system's resolver reads 2130706433, 127.1 and 0x7f.1 as addresses.
_ENDS_IN_A_NUMBER = re.compile(r"(.*\.)?(\d+|0x[0-9a-f]*)")
_ENTRY = re.compile(r"(?:\[(?P<v6>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?")


class BlockedAddressError(RefusedError):
    def __init__(self, message: str) -> None:
        super().__init__(422, "address_blocked", message)


def is_public(address: Address) -> bool:
    """Whether this is one host on the internet, and so not on this machine or its networks."""
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is not None or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    listed = any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not address.is_multicast and not listed


def _parse_host(text: str) -> Address | str:
    """An address, or a name in its one spelling. Raises `ValueError` for anything else."""
    try:
        return ip_address(text)
    except ValueError:
        name = text.encode("idna").decode().lower().removesuffix(".")
    if not _NAME.fullmatch(name) or _ENDS_IN_A_NUMBER.fullmatch(name):
        raise ValueError("it is neither a host name nor an address in its usual form")
    return name


@dataclass(frozen=True)
class AllowedHost:
    """An entry of `allow_hosts`."""

    hosts: IPv4Network | IPv6Network | str
    """A range, a name, or `.domain` for every name under it."""
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> AllowedHost:
        parts = _ENTRY.fullmatch(entry)
        text = (parts["v6"] or parts["host"]) if parts else entry
        port = int(parts["port"]) if parts and parts["port"] else None
        try:
            if text.startswith("*."):
                return cls(f".{_parse_host(text[2:])}", port)
            host = ip_network(text) if "/" in text else _parse_host(text)
        except ValueError:
            raise ValueError(
                f"'{entry}' must be a name, *.domain, an address or a range such as 10.0.0.0/8, "
                "with or without :port"
            ) from None
        return cls(host if isinstance(host, str) else ip_network(host), port)

    def covers(self, host: Address | str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.hosts, str):
            below = self.hosts.startswith(".") and str(host).endswith(self.hosts)
            return isinstance(host, str) and (below or host == self.hosts)
        return not isinstance(host, str) and host in self.hosts


class AddressGuard:
    """Lets through https to public addresses, and whatever the operator has listed."""

    def __init__(self, allow_hosts: Iterable[str] = (), *, plain_http: bool = False) -> None:
        self._plain_http = plain_http
        self._allowed = [AllowedHost.parse(entry) for entry in allow_hosts]

    def check_url(self, url: str) -> None:
        """Refuses what can be told from the text. A name is judged when it is dialled."""
        try:
            if len(url) > MAX_URL_LENGTH:
                raise ValueError(f"it is longer than {MAX_URL_LENGTH} characters")
            if not url.isprintable() or " " in url or "\\" in url:
                raise ValueError("it holds a space, a backslash or a control character")
            parts = urlsplit(url)
            if parts.scheme not in _PORTS or not parts.hostname:
                raise ValueError("it must start with https:// and a host")
            if parts.username is not None:
                raise ValueError("it holds a user name or password, which would be stored as text")
            host = _parse_host(parts.hostname)
            port = _PORTS[parts.scheme] if parts.port is None else parts.port
        except ValueError as error:
            raise BlockedAddressError(f"The URL cannot be used: {error}.") from None
        if self._lists(host, port):
            return
        if f".{host}".endswith(".localhost") if isinstance(host, str) else not is_public(host):
            raise BlockedAddressError(f"{host} is not a public address. {HOW_TO_ALLOW}")
        if parts.scheme != "https" and not self._plain_http:
            raise BlockedAddressError(f"Use https to reach {host}. {HOW_TO_ALLOW}")

    def may_dial(self, host: str, address: str, port: int) -> bool:
        """Whether to connect to `address`, which the `host` of a checked URL resolved to."""
        found = ip_address(address)
        return is_public(found) or self._lists(found, port) or self._lists(_parse_host(host), port)

    def lists_url(self, url: str) -> bool:
        """Whether an entry names the host of a checked URL."""
        parts = urlsplit(url)
        return self._lists(_parse_host(parts.hostname or ""), parts.port or _PORTS[parts.scheme])

    def _lists(self, host: Address | str, port: int) -> bool:
        return any(entry.covers(host, port) for entry in self._allowed)
