"""Telling a caller's server what became of a run, as Standard Webhooks."""
