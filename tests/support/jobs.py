from tests.support.waiting import until


def job_ids(fleet, run_id, count=1):
    """In the order of the calls, once the run has dispatched so many."""

    def dispatched():
        events = [event for event in fleet.events(run_id) if event["type"] == "job.dispatched"]
        return len(events) >= count and sorted(events, key=lambda event: event["path"])

    return [event["data"]["job_id"] for event in until(dispatched, what=f"{count} jobs")]


def get_job(fleet, job_id):
    return fleet.http.get(f"/jobs/{job_id}").raise_for_status().json()


def queue_audit(fleet, run_id):
    """The type and the status of each row about the run's jobs, oldest first."""
    rows = fleet.http.get("/audit", params={"run_id": run_id}).raise_for_status().json()["items"]
    found = [(row["event_type"], row["data"].get("status")) for row in reversed(rows)]
    return [each for each in found if each[0].startswith("queue_")]


DISPATCHED = ("queue_dispatch", None)
