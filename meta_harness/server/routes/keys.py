"""Workspaces and their keys. An administrator makes platform keys, and those make agent keys."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field

from meta_harness.server.access import Admin, Observer, Provisioner
from meta_harness.server.keys import AGENT_SCOPES, Key, Scope
from meta_harness.server.routes.compute import jobs_of
from meta_harness.server.wire import ROOT, Body, Json, Name, Refusal, Title

router = APIRouter(prefix=ROOT + "/workspaces", tags=["keys"])


class NewWorkspace(Body):
    id: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]
    name: Title | None = None


class NewKey(Body):
    name: Name | None = None
    agent_name: Name | None = None
    node_id: Name | None = Field(None, description="By default `agentName`, or else `name`.")
    scopes: list[Scope] | None = Field(None, min_length=1)
    platform: bool = Field(False, description="Whether it may make keys itself.")
    rate_limit_per_min: int = Field(600, ge=1, le=10**9)


@router.get("")
async def list_workspaces(caller: Observer) -> Json:
    """The workspaces that this key can see."""
    return {"workspaces": caller.database.find("workspaces", "ORDER BY id", id=caller.visible)}


@router.post("", status_code=201)
async def create_workspace(caller: Admin, body: NewWorkspace) -> Json:
    """Make a workspace, which is also a cluster of the coordination plane."""
    with caller.database.transaction():
        if not caller.gateway.add_workspace(body.id, body.name):
            raise Refusal(409, f"there is already a workspace {body.id!r}")
        caller.within(body.id).record("keys", "workspace_created", f"made the workspace {body.id}", {})
    return {"success": True, "workspace": caller.database.find("workspaces", id=body.id)[0]}


@router.post("/{workspace}/keys", status_code=201)
async def create_key(caller: Provisioner, body: NewKey) -> Json:
    """Make a key for one node of this workspace. `rawToken` is shown only here."""
    keys = caller.gateway.keys
    maker = caller.key
    scopes = set(body.scopes or filter(maker.may, AGENT_SCOPES))
    if body.platform:
        scopes.add(Scope.PROVISION)
    _check_delegation(maker, scopes, body.rate_limit_per_min)
    name = body.name or body.node_id or body.agent_name or "node-" + secrets.token_hex(4)
    with caller.database.transaction():
        token = keys.create(
            name,
            scopes,
            caller.workspace,
            rate=body.rate_limit_per_min,
            node=body.node_id or body.agent_name,
            parent=None if maker.may(Scope.ADMIN) else maker,
        )
        made = keys.describe(caller.workspace)[-1]
        caller.record("keys", "key_created", f"made {made['id']} for the node {made['nodeId']}", {})
    return {"success": True, "rawToken": token, "key": made}


@router.get("/{workspace}/keys")
async def list_keys(caller: Provisioner) -> Json:
    """The workspace's keys, without their tokens."""
    return {"keys": caller.gateway.keys.describe(caller.workspace)}


@router.delete("/{workspace}/keys/{id}")
async def revoke_key(caller: Provisioner, request: Request, id: str) -> Json:
    """Revoke a key and those that it made. Their streams, logins, jobs and councils end."""
    found = caller.gateway.keys.describe(caller.workspace, id)
    if not found:
        raise Refusal(404, "this workspace has no key with that id")
    if not caller.key.may(Scope.ADMIN) and found[0]["parentId"] != caller.key.id:
        raise Refusal(403, "a platform key can revoke only the keys that it made")
    with caller.database.transaction():
        if revoked := caller.gateway.keys.revoke(id):
            caller.record("keys", "key_revoked", f"revoked {', '.join(revoked)}", {})
        for key_id in revoked:
            jobs_of(request).cancel_those_of(key_id, caller.key.principal)
    return {"success": True, "revoked": revoked}


def _check_delegation(maker: Key, scopes: set[Scope], rate: int) -> None:
    if Scope.ADMIN in scopes:
        raise Refusal(403, f"a workspace's key cannot have the scope {Scope.ADMIN}")
    if maker.may(Scope.ADMIN):
        return
    if beyond := sorted(scope for scope in scopes if scope == Scope.PROVISION or not maker.may(scope)):
        raise Refusal(403, f"this key cannot hand on {', '.join(beyond)}")
    if rate > maker.rate:
        raise Refusal(403, f"this key cannot hand on more than its own {maker.rate:,} requests a minute")
