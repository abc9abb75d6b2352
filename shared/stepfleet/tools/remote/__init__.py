"""Tools that a service runs: containers, sandboxes and browsers."""
