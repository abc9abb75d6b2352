apiVersion: orchestrator/v1
kind: Agent
metadata:
  name: assistant
spec:
  system_prompt:
    inline: You help customers with their orders. Look an order up before you speak of it.
  tools: [lookup_order, calculator]
