"""The keys that Stepfleet puts in `_meta`, as a client and as a server."""

RUN_ID = "stepfleet/run-id"
IDEMPOTENCY_KEY = "stepfleet/idempotency-key"
REDO = "stepfleet/redo-if-failed"
CONTEXT = "stepfleet/context"
HOPS = "stepfleet/peer-hops"
