"""An identity provider: it publishes keys and signs tokens."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.support.documents import DocumentServer

NAME = "https://login.example.com/"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
KEYS["PS256"] = KEYS["RS256"]


class Issuer(DocumentServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.file = folder / "jwks.json"
        self.publish(*KEYS)
        self.settings = {
            "issuer": NAME,
            "audience": "stepfleet",
            "jwks_url": f"{self.url}/jwks.json",
            "tenants": ["acme"],
        }

    def publish(self, *algorithms):
        """A key's id is the name of its algorithm."""
        keys = [
            jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), as_dict=True)
            | {"kid": name}
            for name in algorithms
        ]
        self.file.write_text(json.dumps({"keys": [{"kty": "RSA", "kid": "broken"}, *keys]}))


def token(algorithm="RS256", *, key=None, kid="", **claims):
    usual = {"iss": NAME, "aud": "stepfleet", "sub": "ada", "exp": time.time() + 600}
    claims = {name: value for name, value in (usual | claims).items() if value is not None}
    headers = None if kid is None else {"kid": kid or algorithm}
    key = key or KEYS.get(algorithm)
    signing_key = key and jwt.Key.load(key, algorithm)
    return jwt.PyJWS().encode(json.dumps(claims).encode(), signing_key, algorithm, headers)
