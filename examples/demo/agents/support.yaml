apiVersion: orchestrator/v1
kind: Agent
metadata:
  name: support
spec:
  system_prompt:
    inline: >-
      You handle refunds. Look the order up, refund its total, send the receipt, then confirm in
      one sentence. Call one tool at a time.
  tools: [lookup_order, refund]
  queues:
    - name: send_receipt
      queue_binding: mail
      description: Mail the customer a receipt.
      args_schema:
        type: object
        properties: {order_id: {type: string}}
        required: [order_id]
