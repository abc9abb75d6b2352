"""Celery workers: they claim runs and advance them."""
