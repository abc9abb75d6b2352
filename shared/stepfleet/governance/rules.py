"""The rules that manifests, Python code and the signed bundle share."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, field_validator

from stepfleet.governance.conditions import MAX_CONDITION_CHARS, compile_condition
from stepfleet.tools.names import covers
from stepfleet.validation import Strict

ToolPattern = Annotated[str, Field(pattern=r"^([^*\s]+\*?|\*)$", max_length=256)]
"""A tool's name, or the start of one and `*`."""
Scope = Annotated[str, Field(pattern=r"^\S+$", max_length=256)]

DECIDE_SCOPE = "approvals:decide"
OWN_SCOPE = "approvals:own"


def matches(patterns: Iterable[str], names: Iterable[str]) -> bool:
    return any(covers(pattern, name) for name in names for pattern in patterns)


class Control(Strict):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Rule(Control):
    id: str = Field(min_length=1, max_length=128)
    """Names the rule in denials and in the audit trail. A bundle's rule of this id replaces it."""
    description: str = Field("", max_length=1000)
    """Why the rule exists. Shown with a denial, and to approvers."""
    tools: list[ToolPattern] = Field(["*"], min_length=1)
    """The tools that it covers. A name may end in `*`."""


class Policy(Rule):
    """Only callers with certain scopes may use these tools."""

    required_scopes: list[Scope] = []
    """The caller needs every one."""


class ApprovalRule(Rule):
    """A person must approve each call of these tools."""

    when: str | None = Field(None, min_length=1, max_length=MAX_CONDITION_CHARS)
    """CEL over the arguments, such as `amount > 50`. If it cannot be evaluated, it holds."""
    ttl_seconds: float = Field(172_800, gt=0, le=366 * 86_400)
    """With no decision by then, the call is denied."""
    required_scopes: list[Scope] = []
    """What an approver needs besides `approvals:decide`."""

    @field_validator("when")
    @classmethod
    def _compiles(cls, when: str | None) -> str | None:
        if when:
            compile_condition(when)
        return when


def _ids_differ(rules: list[Rule]) -> list[Rule]:
    for id, count in Counter(rule.id for rule in rules).items():
        if count > 1:
            raise ValueError(f"two rules have the same id, {id!r}")
    return rules


def _each_stops_someone(policies: list[Policy]) -> list[Policy]:
    for policy in policies:
        if not policy.required_scopes:
            raise ValueError(f"policy {policy.id!r} stops nobody. Give it required_scopes")
    return policies


Policies = Annotated[list[Policy], AfterValidator(_ids_differ)]
"""A bundle's. One with no scopes lifts the runner's policy of the same id."""
OwnPolicies = Annotated[Policies, AfterValidator(_each_stops_someone)]
ApprovalRules = Annotated[list[ApprovalRule], AfterValidator(_ids_differ)]
