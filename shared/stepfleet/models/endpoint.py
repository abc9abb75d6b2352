"""Where a provider is, how to get there, and what to tell the operator when that fails."""

from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from stepfleet.errors import ConfigError
from stepfleet.settings import Settings

MAX_REASON_CHARS = 1000
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Endpoint:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.provider = provider = settings.providers[name]
        environment = settings.environment
        moved = environment.get(provider.base_url_env or "", "").strip()
        address, mark, query = (moved or provider.base_url).partition("?")
        self.base_url, self.query = address.rstrip("/"), mark + query
        self.url_setting = provider.base_url_env or f"providers.{name}.base_url"
        url = _http_url(self.base_url, self.url_setting)

        self.api_key = environment.get(provider.api_key_env or "", "").strip() or None
        if provider.api_key_env and not self.api_key:
            raise ConfigError(
                f"Provider {name} needs a key. Set {provider.api_key_env} in .env, "
                "or in the environment of the workers."
            )
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise ConfigError(f"{provider.api_key_env} has a character that no key has.")

        def variable(name: str) -> str:
            return environment.get(name) or environment.get(name.upper(), "")

        host = url.netloc.rpartition("@")[2]
        direct = url.hostname in _LOOPBACK or proxy_bypass_environment(
            host, {"no": variable("no_proxy")}
        )
        proxy = "" if direct else variable(f"{url.scheme}_proxy")
        self.proxy = proxy if "://" in proxy else f"http://{proxy}" if proxy else None
        self.has_login = "@" in url.netloc
        self.shown = f"{url.scheme}://{host}{url.path}"
        via = _http_url(self.proxy, f"{url.scheme.upper()}_PROXY") if self.proxy else url
        passwords = [url.password or "", via.password or ""]
        self._secrets = [
            s for s in (self.api_key, query, *passwords, *map(unquote, passwords)) if s
        ]

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text

    def report(self, subject: str, what: str, advice: str) -> str:
        """A failure's message: one line, of a bounded length and with no secret."""
        what = " ".join(self.redact(what)[:MAX_REASON_CHARS].split()).rstrip(".")
        return f"{subject} {what}. {advice}".strip()

    def unreachable(self, cause: Exception) -> tuple[str, str]:
        """What happened, and the advice."""
        return f"could not be reached: {str(cause) or 'timed out'}", self.advice_when_unreachable()

    def advice_for(self, status: int) -> str:
        if status in (401, 403):
            variable = self.provider.api_key_env
            return f"Check {variable}." if variable else f"Set providers.{self.name}.api_key_env."
        if status in (404, 405) or 300 <= status < 400:
            return f"Check the model's name, and {self.url_setting} ({self.shown})."
        return ""

    def advice_when_unreachable(self) -> str:
        route = "the proxy in HTTPS_PROXY or HTTP_PROXY" if self.proxy else "that the server runs"
        return f"Check {route}, and {self.url_setting} ({self.shown})."


def _http_url(text: str, setting: str) -> SplitResult:
    with suppress(ValueError):  # its words could hold a password
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise ConfigError(f"{setting} must start with http:// or https://, and a valid host and port.")
