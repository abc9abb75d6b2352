# See docs/deployment.md. Scale with: docker compose up -d --scale worker=4
name: stepfleet

x-service: &service
  build: .
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ${PROJECT_DIR:?set PROJECT_DIR to a folder that `stepfleet init` made}:/project:ro
  environment: &environment
    STEPFLEET_REDIS_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD, as with `openssl rand -hex 24`}@redis:6379/0
    STEPFLEET_SECRET_KEY: ${STEPFLEET_SECRET_KEY:?set STEPFLEET_SECRET_KEY, as with `openssl rand -hex 32`}
    STEPFLEET_SERVICE_TOKEN: ${STEPFLEET_SERVICE_TOKEN:-}
    STEPFLEET_PUBLIC_URL: ${PUBLIC_URL:-http://gateway:8000}
    # Its admin keys see the whole fleet. If empty, stepfleet.toml decides.
    STEPFLEET_OPERATOR_TENANT: ${OPERATOR_TENANT:-}
    # Named too, so that a `stepfleet dev` in the mounted project cannot redirect it.
    STEPFLEET_BROKER_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
  depends_on:
    redis:
      condition: service_healthy

x-tool-service: &tool-service
  <<: *service
  depends_on: {}
  networks: [tools] # apart from Redis and the gateway
  # Docker's defaults forbid the namespaces that bubblewrap and Chromium isolate with.
  security_opt:
    - no-new-privileges:true
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

x-check: &check
  interval: 15s
  timeout: 10s
  start_period: 20s

services:
  redis:
    image: redis:7.4
    restart: unless-stopped
    user: redis
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - ${REDIS_MAXMEMORY:-2gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - redis-data:/data
    healthcheck:
      <<: *check
      interval: 2s
      start_period: 5m # it replays its file before it answers
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  gateway:
    <<: *service
    command: [stepfleet, gateway, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${GATEWAY_BIND:-127.0.0.1:8000}:8000
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/ready')"]

  worker:
    <<: *service
    command: [stepfleet, worker]
    environment:
      <<: *environment
      # From the shell, or the .env beside this file. If unset, the project's own .env applies.
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    networks: [default, tools]
    stop_grace_period: 35s # above drain_seconds
    healthcheck:
      <<: *check
      test: [CMD, stepfleet, health, worker]

  consumer:
    <<: *service
    command: [stepfleet, consumer]
    environment: # no secret key: each job brings a token of its own
      STEPFLEET_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
      STEPFLEET_BROKER_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
    stop_grace_period: 35s
    healthcheck:
      <<: *check
      test: [CMD, stepfleet, health, consumer]

  cron:
    <<: *service
    command: [stepfleet, cron]
    healthcheck:
      <<: *check
      test: [CMD, stepfleet, health, cron]

  sandbox:
    <<: *tool-service
    profiles: [sandbox]
    build: {context: ., target: sandbox}
    command: [stepfleet, sandbox, --host, 0.0.0.0, --port, "8100"]
    environment:
      STEPFLEET_SERVICE_TOKEN: ${STEPFLEET_SERVICE_TOKEN:-}
      STEPFLEET_SANDBOX__DATA_DIR: /workspaces
      STEPFLEET_SANDBOX__PREVIEW_URL: ${PREVIEW_URL:-http://127.0.0.1:8100}
    volumes:
      - ${PROJECT_DIR}:/project:ro
      - workspaces:/workspaces
    ports:
      - ${PREVIEW_BIND:-127.0.0.1:8100}:8100
    mem_limit: ${SANDBOX_MEMORY:-4g}
    stop_grace_period: 35s
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8100/health')"]

  browser:
    <<: *tool-service
    profiles: [browser]
    build: {context: ., target: browser}
    command: [stepfleet, browser, --host, 0.0.0.0, --port, "8200"]
    environment:
      STEPFLEET_SERVICE_TOKEN: ${STEPFLEET_SERVICE_TOKEN:-}
    mem_limit: ${BROWSER_MEMORY:-4g}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8200/health')"]

networks:
  tools:

volumes:
  redis-data:
  workspaces:
