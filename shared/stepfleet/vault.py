"""Everything that is derived from `secret_key`. Earlier keys still open what they sealed."""

import base64
import hmac

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from stepfleet.codec import encode
from stepfleet.errors import ConfigError
from stepfleet.settings import Settings


class Vault:
    def __init__(self, settings: Settings) -> None:
        if settings.secret_key is None:
            raise ConfigError(
                "Set STEPFLEET_SECRET_KEY to 32+ characters, as with `openssl rand -hex 32`. "
                "Gateway, workers and cron need the same one."
            )
        keys = (settings.secret_key, *settings.earlier_secret_keys)
        self._keys = [key.get_secret_value().encode() for key in keys]
        self._cipher = MultiFernet(Fernet(base64.urlsafe_b64encode(k)) for k in self.derive("seal"))

    def derive(self, purpose: str, *subject: str | int) -> list[bytes]:
        """32 bytes for this purpose and subject alone, under each key. The current one is first."""
        message = encode((purpose, *subject))
        return [hmac.digest(key, message, "sha256") for key in self._keys]

    def seal(self, secret: bytes) -> str:
        return self._cipher.encrypt(secret).decode()

    def unseal(self, sealed: str | bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed)
        except InvalidToken:
            raise ConfigError(
                "A stored secret was sealed with another secret_key. "
                "List that key in STEPFLEET_EARLIER_SECRET_KEYS."
            ) from None
