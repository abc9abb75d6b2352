"""The controls around a run: policies, limits, guardrails, judges and approvals."""
