"""The controls that one runner declares."""

from collections.abc import Iterator

from stepfleet.governance.guardrails import Guardrails
from stepfleet.governance.rules import ApprovalRules, Control, OwnPolicies
from stepfleet.limits import Limits


class Controls(Control):
    policies: OwnPolicies = []
    limits: Limits = Limits()
    guardrails: Guardrails = Guardrails()
    approvals: ApprovalRules = []

    def tool_patterns(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        """Each place that names tools."""
        for field, rules in (("policies", self.policies), ("approvals", self.approvals)):
            for index, rule in enumerate(rules):
                for position, pattern in enumerate(rule.tools):
                    yield (field, index, "tools", position), pattern
        for index, judge in enumerate(self.guardrails.judges):
            for position, pattern in enumerate(judge.target_tools):
                yield ("guardrails", "judges", index, "target_tools", position), pattern
        for index, entry in enumerate(self.guardrails.allow):
            yield ("guardrails", "allow", index), entry.rpartition(".")[0]
