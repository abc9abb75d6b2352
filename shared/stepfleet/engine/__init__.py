"""Makes ordinary async code durable: recorded steps, replay, branches, parking and signals."""
