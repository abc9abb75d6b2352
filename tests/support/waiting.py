import time


def until(condition, timeout=60, what=None):
    """The first truthy value of `condition()`. The timeout only ends a test that has failed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(0.02)
    return value
