"""The kinds of value that settings take."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from stepfleet.addresses import AllowedHost
from stepfleet.sentinel_url import SentinelUrl


def _allowed_host(entry: str) -> str:
    AllowedHost.parse(entry)
    return entry


def url_with(*schemes: str, trim: bool = True) -> AfterValidator:
    def check(url: str) -> str:
        if "sentinel" in schemes and SentinelUrl.parse(url):
            return url
        parts = urlsplit(url)
        if parts.scheme not in schemes or not (parts.hostname or parts.scheme == "unix"):
            raise ValueError(f"must be a URL that starts with {':// or '.join(schemes)}://")
        _ = parts.port  # raises when the port is no number
        return url.rstrip("/") if trim else url

    return AfterValidator(check)


HttpUrl = Annotated[str, url_with("http", "https")]
LongSecret = Annotated[SecretStr, Field(min_length=32)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
HostEntry = Annotated[str, AfterValidator(_allowed_host)]
