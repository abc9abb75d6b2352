from tests.support.waiting import until


def pending(fleet, run_id, count=1):
    """The run's pending approvals, by path, once there are so many."""

    def listed():
        items = fleet.http.get(f"/approvals?status=pending&run_id={run_id}").json()["items"]
        return len(items) == count and sorted(items, key=lambda item: item["path"])

    return until(listed, what=f"{count} pending approvals")


def decide(http, approval, status="approved", **more):
    return http.post(f"/approvals/{approval['id']}/decide", json={"status": status, **more})


def audit_rows(fleet, run_id, event_type):
    """Oldest first."""
    query = {"run_id": run_id, "event_type": event_type, "limit": 1000}
    return fleet.http.get("/audit", params=query).json()["items"][::-1]
