"""From a URL to the settings with which Celery reaches the broker."""

import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from stepfleet.sentinel_url import TLS_FILES, SentinelUrl

# Left to itself, kombu accepts any certificate.
_VERIFIED = {"ssl_cert_reqs": ssl.CERT_REQUIRED}


@dataclass(frozen=True, slots=True, repr=False)
class BrokerAddress:
    url: str
    tls: dict[str, Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)


def broker_address(url: str) -> BrokerAddress:
    if watched := SentinelUrl.parse(url):
        return _through_sentinels(watched)
    parts = urlsplit(url)
    if parts.scheme == "unix":
        url = url.replace("unix://", "redis+socket://", 1)
        return BrokerAddress(url.replace("?db=", "?virtual_host="))
    query = dict(parse_qsl(parts.query))
    files = {key: query.pop(key) for key in TLS_FILES if key in query}
    bare = parts._replace(query=urlencode(query)).geturl()
    if parts.scheme == "rediss":
        return BrokerAddress(bare, _VERIFIED | files)
    if parts.scheme == "amqps":
        tls = {key.removeprefix("ssl_"): value for key, value in (_VERIFIED | files).items()}
        return BrokerAddress(bare, tls | {"server_hostname": parts.hostname})
    return BrokerAddress(url)


def _through_sentinels(watched: SentinelUrl) -> BrokerAddress:
    login = ":".join(quote(watched.login.get(key, ""), safe="") for key in ("username", "password"))
    hosts = [(f"[{host}]" if ":" in host else host, port) for host, port in watched.sentinels]
    files = {key: value for key, value in watched.tls.items() if key in TLS_FILES}
    return BrokerAddress(
        ";".join(f"sentinel://{login}@{host}:{port}/{watched.db}" for host, port in hosts),
        _VERIFIED | files if watched.tls else None,
        {
            "master_name": watched.name,
            "sentinel_kwargs": watched.sentinel_options,
            "health_check_interval": 5,  # how long a consumer listens to a frozen primary
        },
    )
