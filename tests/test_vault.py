import pytest

from stepfleet import ConfigError
from stepfleet.settings import Settings
from stepfleet.vault import Vault

OLD, NEW = "o" * 32, "n" * 32


def test_after_a_rotation_only_a_listed_key_opens_what_it_sealed():
    old = Vault(Settings(secret_key=OLD))
    rotated = Vault(Settings(secret_key=NEW, earlier_secret_keys=[OLD]))
    assert rotated.unseal(old.seal(b"secret")) == b"secret"
    assert rotated.derive("job", "1")[1:] == old.derive("job", "1") != old.derive("job", "2")
    with pytest.raises(ConfigError, match="STEPFLEET_EARLIER_SECRET_KEYS"):
        Vault(Settings(secret_key=NEW)).unseal(old.seal(b"secret"))
