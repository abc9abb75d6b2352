"""What the A2A server, its push notifications and peer tools share. None loads the SDK."""
