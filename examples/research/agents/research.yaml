apiVersion: orchestrator/v1
kind: Agent
metadata:
  name: research
  description: Crawls sources on a topic, and writes a dated report.
spec:
  model:
    id: overloaded  # or real ones, as "provider/model"
    fallbacks: [scripted]
  system_prompt:
    inline: Find today's date, crawl the topic, and write a short dated report.
  mcp_servers:
    - {name: time, transport: stdio, required: true, idempotent_tools: [get_current_time]}
  queues:
    - name: crawl
      description: Read the sources on a topic. It takes about 20 minutes.
      queue_binding: crawl
      deadline_ms: 3600000
      idempotent: true
      args_schema:
        type: object
        properties: {topic: {type: string}}
        required: [topic]
  policies:
    - {id: crawling, tools: [crawl], required_scopes: [research]}
  a2a:
    publish: true
