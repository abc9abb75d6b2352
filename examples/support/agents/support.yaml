apiVersion: orchestrator/v1
kind: Agent
metadata:
  name: support
  version: "1.0"
  description: Looks up orders and refunds them.
spec:
  system_prompt:
    inline: You handle refunds. Look an order up before you refund it.
  tools: [lookup_order, refund]
  policies:
    - id: support-only
      tools: [refund]
      required_scopes: [support]
  approvals:
    - id: large-refunds
      description: Finance approves refunds over 50.
      tools: [refund]
      when: amount > 50
      required_scopes: [finance]
  guardrails:
    providers: [pii]
  limits:
    max_tool_calls: 10
    max_cost_usd: 0.25
