import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from stepfleet.governance.bundle import public_key_of, sign

KEY = Ed25519PrivateKey.generate()
PUBLIC_KEY = public_key_of(KEY)
POLICY = {"id": "money", "tools": ["refund"], "required_scopes": ["refunds"]}
ASK_BEFORE_PAYING = [{"id": "ask", "tools": ["pay"]}]


def unsigned(version=1, **fields):
    return json.dumps({"version": version, "issuer": "sécurité", "policies": [POLICY], **fields})


def signed(version=1, key=KEY, **fields):
    return sign(unsigned(version, **fields).encode(), key)
