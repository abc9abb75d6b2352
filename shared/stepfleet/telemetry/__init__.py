"""Metrics, traces, logs and health, for the services."""
