"""Celery beat and the duties that it schedules."""
