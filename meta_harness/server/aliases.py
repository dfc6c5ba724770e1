"""The protocol has several paths for most routes. Each is turned into the one that is served."""

import re

from starlette.datastructures import QueryParams
from starlette.types import Scope

from meta_harness.server.wire import ROOT, SWARM, JsonReply

DOMAIN_MODULES = ("quant", "execution", "risk", "features", "futures")
"""The vendor's own. A plugin of one of these names can serve its routes."""

_MODULES = "|".join(DOMAIN_MODULES)
_ALIASES = [
    (r"(?:/api)?(?:/docs)?/(spec|changelog)", ROOT + "/{0}"),
    (r"(?:/api)?/status|/api/v1/health", ROOT + "/status"),
    (rf"(?:/api)?/((?:issues|reports|notifications|compute|{_MODULES})(?:/.*)?)", ROOT + "/{0}"),
    (rf"{ROOT}/telemetry/activity", ROOT + "/activity"),
    (rf"{ROOT}/work(?:/tasks(/.*)?)?", ROOT + "/tasks{0}"),
    (r"/api/export/research-log", ROOT + "/swarm/export/research-log"),
    (r"/api/swarm/stream", ROOT + "/swarm/stream"),
    (rf"{ROOT}/swarm/([^/]+)/stream", ROOT + "/swarm/{0}/events"),
    (rf"{ROOT}/swarm/(nodes|discoveries|personas|cross-audit/queue)", SWARM + "/{0}"),
    (r"/api/patrol", SWARM + "/patrol/notices"),
    (r"(?:/api)?/catalog-stats", SWARM + "/frontiers/catalog-stats"),
    (
        r"(?:/api)?(?:/swarm)?/((?:debates|threads|patrol|verdicts|personas|dispositions|frontiers|nodes|events)"
        r"(?:/.*)?)",
        SWARM + "/{0}",
    ),
    (rf"{ROOT}/swarm/([^/]+)/((?:sleeves|manifest|orthogonalize)(?:/.*)?)", ROOT + "/quant/swarm/{0}/{1}"),
    (r"/api/v1/stream", ROOT + "/quant/stream"),
]
_COMPILED = [(re.compile(pattern), target) for pattern, target in _ALIASES]


def served_path(scope: Scope, workspace: str = "default") -> str:
    """The path that serves a request. If it needs a workspace, that is the query's, or else `workspace`."""
    path: str = scope["path"]
    if path.startswith("/v1/"):
        return path
    for pattern, target in _COMPILED:
        if found := pattern.fullmatch(path):
            query = QueryParams(scope["query_string"])
            named = query.get("workspace") or query.get("swarmId") or workspace
            return target.format(*found.groups(""), workspace=named.replace("/", "%2F"))
    return path


def module_of(path: str) -> str | None:
    """The first name in a path under the protocol's root, which may be that of a domain module."""
    return path.split("/")[3] if path.startswith(ROOT + "/") else None


def not_installed(module: str) -> JsonReply:
    """A problem detail (RFC 7807)."""
    detail = (
        f"this route of the domain module {module!r} is not served here; a plugin of that name can add it"
    )
    problem = {"type": "about:blank", "title": "Not Implemented", "status": 501, "detail": detail}
    return JsonReply(problem | {"error": detail}, 501, media_type="application/problem+json")
