"""Agents declared in YAML, compiled into runners."""
