"""What the server says of itself: probes, telemetry, its rules and its routes."""

import copy
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Literal

import psutil
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import iter_route_contexts

from meta_harness.server.access import AnyKey, Caller, Needs, Observer
from meta_harness.server.gateway import Gateway
from meta_harness.server.routes.harnesses import add_to_openapi
from meta_harness.server.team.drive import latest_tables
from meta_harness.server.wire import PROTOCOL, ROOT, VERSION, Json, JsonReply

public = APIRouter(tags=["public"])
router = APIRouter(tags=["about"])
Format = Literal["json", "markdown", "md"]

_ERROR_BODY = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_ERROR = {"description": "A refusal", "content": {"application/json": {"schema": _ERROR_BODY}}}
_POLICIES = {
    "dataProvenance": "A value that is not known is null. Runs and the activity log never change.",
    "partitionIsolation": "In this server's searches, proposers never see validation or test cases.",
    "operatorCodeOnly": "Clients send specs and cases. Only the operator's library runs.",
    "independentAudit": "No node can audit its own result.",
}
POLICIES = {name: {"enforced": True, "description": text} for name, text in _POLICIES.items()}


def vitals(gateway: Gateway) -> Json:
    resident = round(psutil.Process().memory_info().rss / 2**20)
    streams = gateway.events.open_streams
    now = gateway.database.now()
    return {"uptime": gateway.uptime, "rssMb": resident, "activeStreams": streams, "timestamp": now}


def markdown(request: Request, text: str) -> Response:
    """The protocol's own client asks for Markdown, and reads only JSON. It gets a JSON string."""
    if request.headers.get("accept", "").startswith("application/json"):
        return JsonReply(text)
    return Response(text, media_type="text/markdown")


@public.get(ROOT + "/status")
async def status(request: Request) -> Json:
    """Whether the server is up."""
    gateway: Gateway = request.app.state.gateway
    gateway.events.last_id()  # If the database cannot be read, this probe fails.
    return {
        "status": "operational",
        "protocol": PROTOCOL,
        "protocolVersion": VERSION,
        "uptimeSeconds": gateway.uptime,
        "subsystems": {"database": "operational"},
        "timestamp": gateway.database.now(),
    }


@public.get(ROOT + "/spec")
async def spec(request: Request, format: Format = "json") -> Response:
    """The routes that are served, each with its scope."""
    routes = list(_routes(request.app))
    rows = [
        f"| `{r['method']} {r['path']}` | {' or '.join([r['scope'], *r['orScopes']])} | {r['summary']} |"
        for r in routes
    ]
    text = "\n".join(
        [f"# PolarisLink {VERSION}, as served here", "", "| Route | Needs | |", "|---|---|---|", *rows, ""]
    )
    envelope = {"protocol": PROTOCOL, "version": VERSION, "routes": routes, "markdown": text}
    return markdown(request, text) if format != "json" else JsonReply(envelope)


@public.get(ROOT + "/changelog")
async def changelog(request: Request, format: Format = "json") -> Response:
    """This server's release, and the version of the protocol that it speaks."""
    release = version("meta-bt-harness")
    summary = f"Serves PolarisLink {VERSION}, with plugins as its domain modules."
    text = f"# Changelog\n\n## meta-bt-harness {release}\n\n{summary}\n"
    releases = [{"version": release, "protocolVersion": VERSION, "summary": summary}]
    envelope = {"version": VERSION, "releases": releases, "markdown": text}
    return markdown(request, text) if format != "json" else JsonReply(envelope)


@router.get(ROOT + "/telemetry")
async def telemetry(caller: Observer) -> Json:
    """The server's load, and who the caller is."""
    key = caller.key
    now = vitals(caller.gateway)
    identity = {"principalId": key.principal, "role": key.role, "scopes": sorted(key.scopes)}
    return {
        "status": "operational",
        "gateway": f"bth serve v{VERSION}",
        "protocolVersion": VERSION,
        "uptimeSeconds": now.pop("uptime"),
        "autoHealEngine": None,
        "agentContext": identity | {"workspaceId": key.workspace, "nodeId": key.node},
        "runsRecorded": caller.database.count("runs", workspaceId=caller.visible),
    } | now


@router.get(ROOT + "/knowledge")
def knowledge(caller: Observer) -> Json:
    """The rules that are enforced, the harnesses and leaves that can run, and the drive's tables."""
    gateway = caller.gateway
    topology = {"primaryNode": "bth serve", "cores": gateway.setup.cores, "model": gateway.setup.model}
    return {
        "gateway": "bth serve",
        "version": VERSION,
        "governancePolicies": POLICIES,
        "modules": {"harnesses": sorted(gateway.harnesses), "leaves": sorted(gateway.library.signatures)},
        "datasets": {"universes": _tables(caller)},
        "clusterTopology": topology,
        "topology": topology,
    }


def _tables(caller: Caller) -> list[Json]:
    return [
        {"id": file["id"], "name": name, "endpoint": f"{ROOT}/drive/files/{file['id']}"}
        for name, file in latest_tables(caller).items()
    ]


@router.get("/openapi.json")
def openapi(caller: AnyKey, request: Request) -> Json:
    """Every route in OpenAPI, with each served spec's inputs and outputs."""
    document = copy.deepcopy(request.app.openapi())
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}]
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = _ERROR
            if operation.get("tags") == public.tags:
                operation["security"] = []
            else:
                place = {"in": "path", "required": True} if "{workspace}" in path else {"in": "query"}
                workspace = {"name": "workspace", "schema": {"type": "string"}} | place
                operation["parameters"] = [workspace, *operation.get("parameters", ())]
    for harness in caller.gateway.harnesses.values():
        add_to_openapi(document, harness)
    return dict(document)


def _routes(app: FastAPI) -> Iterator[Json]:
    for route in iter_route_contexts(app.routes):
        if not getattr(route, "include_in_schema", True):
            continue
        scope, *others = _scopes_needed([dependency.call for dependency in route.dependant.dependencies])
        summary = (route.endpoint.__doc__ or "").partition("\n")[0]
        for method in sorted(route.methods or ["WEBSOCKET"]):
            yield {
                "method": method,
                "path": route.path,
                "scope": scope,
                "orScopes": others,
                "summary": summary,
            }


def _scopes_needed(dependencies: Sequence[object]) -> Sequence[str]:
    for dependency in dependencies:
        if isinstance(dependency, Needs):
            return dependency.scopes or ["any key"]
    return ["no key"]
