"""The parts of PolarisLink that this server leaves out. They answer with a problem detail (RFC 7807)."""

import re

from meta_harness.server.wire import ROOT, Reply

_IN_A_CLUSTER = r"/swarm/[^/]+/"
_PARTS = {
    "Issues and triage": r"/issues",
    "Tasks": r"(/workspaces/[^/]+)?/tasks|/work",
    "The shared drive": r"/workspaces/[^/]+/drive",
    "Patrol notices": _IN_A_CLUSTER + "patrol",
    "Debates": _IN_A_CLUSTER + "(debates|threads)",
    "Notifications": r"/notifications",
    "Market data": r"/quant|/stream",
}


def problem_detail(path: str) -> Reply | None:
    """For a path that no route has."""
    for part, pattern in _PARTS.items():
        if re.match(f"({ROOT}|/api/v1)?({pattern})(/|$)", path):
            detail = f"{part}: this part of PolarisLink is not served here; /api/spec lists what is"
            problem = {"type": "about:blank", "title": "Not Implemented", "status": 501, "detail": detail}
            return Reply(problem | {"error": detail}, 501, media_type="application/problem+json")
    return None
