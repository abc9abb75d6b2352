"""The A2A server, over runs. Only `cards` and `published` can be imported without the SDK."""
