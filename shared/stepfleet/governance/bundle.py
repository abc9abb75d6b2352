"""The policy bundle: rules for every run on the fleet, signed with Ed25519."""

import base64
import json
import re
from typing import Annotated, Any, Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, PlainValidator, ValidationError

from stepfleet.errors import StepfleetError
from stepfleet.governance.rules import ApprovalRules, Policies
from stepfleet.validation import Strict, explain_all

MAX_BYTES = 1 << 20

Fault = Literal["unreachable", "malformed", "unsigned", "bad_signature", "not_newer"]

_VERSION = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20}){0,7}")


class BundleError(StepfleetError):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(fault, message)


def _version(value: Any) -> str:
    # As JSON numbers, 1.10 and 1.1 are the same.
    if not (isinstance(value, int | str) and _VERSION.fullmatch(str(value))):
        raise ValueError('must be a whole number, or a dotted one in quotes, such as "1.10"')
    return str(value)


class Bundle(Strict):
    version: Annotated[str, PlainValidator(_version)]
    issuer: str = Field(min_length=1, max_length=256)
    policies: Policies = []
    approvals: ApprovalRules = []


def version_order(version: str) -> list[int]:
    """1.10 comes after 1.9, and 2.0 is 2."""
    numbers = [int(part) for part in version.split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return numbers


def public_key_of(key: Ed25519PrivateKey) -> str:
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def sign(document: bytes, key: Ed25519PrivateKey) -> bytes:
    """The document with a new signature. One that the fleet would refuse is not signed."""
    fields, _ = _split(document)
    _rules_in(fields)
    signature = base64.b64encode(key.sign(_canonical(fields))).decode()
    signed = json.dumps({**fields, "signature": signature}, indent=2, ensure_ascii=False) + "\n"
    _check_size(signed.encode())
    return signed.encode()


def verify(document: bytes, public_key: str) -> Bundle:
    """No rule is read before the signature has been checked."""
    fields, signature = _split(document)
    if not signature:
        raise BundleError("unsigned", "It has no signature. Use `stepfleet bundle sign`.")
    message = _canonical(fields)
    try:
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(public_key))
        key.verify(base64.b64decode(signature, validate=True), message)
    except InvalidSignature, ValueError, TypeError:
        reason = "Its signature does not fit: it was changed after signing, or the key is another."
        raise BundleError("bad_signature", reason) from None
    return _rules_in(fields)


def _split(document: bytes) -> tuple[dict[str, Any], Any]:
    _check_size(document)
    try:
        fields = json.loads(document.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise BundleError("malformed", f"It is not JSON in UTF-8: {error}.") from None
    if not isinstance(fields, dict):
        raise BundleError("malformed", "It must be a JSON object.")
    return fields, fields.pop("signature", None)


def _check_size(document: bytes) -> None:
    if len(document) > MAX_BYTES:
        raise BundleError("malformed", f"It is over {MAX_BYTES} bytes.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A person who reviews the file might read the first value, where we would take the last.
    if len(fields := dict(pairs)) < len(pairs):
        raise BundleError("malformed", "An object in it has the same key twice.")
    return fields


def _canonical(fields: dict[str, Any]) -> bytes:
    try:
        return json.dumps(
            fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
        ).encode()
    except (ValueError, RecursionError) as error:
        raise BundleError("malformed", f"It is not standard JSON: {error}.") from None


def _rules_in(fields: dict[str, Any]) -> Bundle:
    try:
        return Bundle.model_validate(fields)
    except ValidationError as error:
        raise BundleError("malformed", " ".join(explain_all(error.errors(), Bundle))) from None
