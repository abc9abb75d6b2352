"""The address of a Redis that Sentinel watches."""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

SCHEMES = ("sentinel", "sentinels")
FORM = "sentinel://[user:password@]host:port,host:port/NAME[/DB]"
DEFAULT_PORT = 26379
TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")

_LOGIN = ("sentinel_username", "sentinel_password")


@dataclass(frozen=True, slots=True, repr=False)
class SentinelUrl:
    """`login`, `sentinel_login` and `tls` are keywords of redis-py."""

    sentinels: list[tuple[str, int]]
    name: str
    db: int
    login: dict[str, str]
    sentinel_login: dict[str, str]
    tls: dict[str, Any]

    @classmethod
    def parse(cls, url: str) -> Self | None:
        """None for a URL of another kind."""
        scheme, _, rest = url.partition("://")
        if scheme not in SCHEMES:
            return None
        # urlsplit takes one host at most.
        authority, _, rest = rest.partition("/")
        userinfo, _, hosts = authority.rpartition("@")
        username, _, password = userinfo.partition(":")
        path, _, query = rest.partition("?")
        name, _, db = path.partition("/")
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        if not (name and (db or "0").isdecimal() and all(each.hostname for each in addresses)):
            raise ValueError(f"must have the form {FORM}")
        options, secure = dict(parse_qsl(query)), scheme == "sentinels"
        known = (*_LOGIN, *TLS_FILES) if secure else _LOGIN
        if options.keys() - known:
            raise ValueError(f"{scheme}:// takes only the options {', '.join(known)}")
        files = {key: options[key] for key in TLS_FILES if key in options}
        return cls(
            sentinels=[(str(each.hostname), each.port or DEFAULT_PORT) for each in addresses],
            name=unquote(name),
            db=int(db or 0),
            login=_login(unquote(username), unquote(password)),
            sentinel_login=_login(*(options.get(key, "") for key in _LOGIN)),
            tls={"ssl": True, **files} if secure else {},
        )

    @property
    def sentinel_options(self) -> dict[str, Any]:
        """A silent Sentinel is passed over quickly, so that the next is asked in time."""
        patience = {"socket_timeout": 0.5, "socket_connect_timeout": 0.5}
        return {"protocol": 2, **patience, **self.sentinel_login, **self.tls}


def _login(username: str, password: str) -> dict[str, str]:
    return {key: value for key, value in (("username", username), ("password", password)) if value}
