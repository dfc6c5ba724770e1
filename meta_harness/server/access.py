"""Who calls a route, and what they may reach. Each route takes one of the callers at the end of this file.

async def list_runs(caller: RunReader) -> Json: ...
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from fastapi import Depends
from starlette.requests import HTTPConnection

from bt_harness.spec.messages import shorten, suggest
from meta_harness.server.database import Database
from meta_harness.server.events import Channel
from meta_harness.server.gateway import Gateway
from meta_harness.server.keys import FOLLOWERS, Key, Scope
from meta_harness.server.wire import Json, Refusal

_NO_NODE = ("node-unspecified", "node-patrol")
"""What the protocol's own client sends when it was given no node."""


@dataclass(frozen=True)
class Caller:
    gateway: Gateway
    key: Key
    visible: str | None
    """The workspace that reads are kept to. None only for an administrator who named none."""

    @classmethod
    def as_server(cls, gateway: Gateway, workspace: str) -> Self:
        """For what the server does by itself."""
        key = Key("server", "bth serve", workspace, node=None, scopes=frozenset([Scope.ADMIN]), rate=0)
        return cls(gateway, key, workspace)

    @property
    def workspace(self) -> str:
        """Where writes go."""
        return self.visible or "default"

    @property
    def database(self) -> Database:
        return self.gateway.database

    def within(self, workspace: str | None) -> Self:
        """The caller, in the workspace that a request names."""
        if workspace is None:
            return self
        if self.key.workspace not in (None, workspace):
            raise Refusal(403, "Workspace boundary violation", workspaceId=self.key.workspace)
        if workspace not in self.gateway.workspaces:
            advice = suggest(workspace[:100], sorted(self.gateway.workspaces))
            raise Refusal(404, f"there is no workspace {shorten(workspace)!r}; {advice}")
        return replace(self, visible=workspace)

    def in_one_workspace(self) -> Self:
        """The caller, reading only where it writes. An administrator who named none reads them all."""
        return self.within(self.workspace)

    def acting_as(self, node: str | None) -> str:
        """The node that a request speaks for. Only an administrator may choose."""
        if node is None or node in _NO_NODE:
            return self.key.principal
        if self.key.node not in (None, node):
            raise Refusal(403, f"this key belongs to the node {self.key.node!r}, not {node!r}")
        return node

    def require(self, *scopes: Scope) -> None:
        """Refuse the request unless the key has one of these."""
        if scopes and not any(map(self.key.may, scopes)):
            raise Refusal(403, f"this key lacks the scope {scopes[0]}", requiredScope=scopes[0])

    def may_stop(self, node: str) -> bool:
        """Whether it may end what that node has started."""
        return self.key.node == node or self.key.may(Scope.MANAGE)

    def record(self, channel: Channel, name: str, detail: str, data: Json, alias: str | None = None) -> None:
        self.gateway.events.record(
            self.workspace, self.key.principal, channel, name, detail, data, alias=alias
        )

    def fetch(self, table: str, id: str) -> Json:
        """A row of `runs` or `jobs`. One in another workspace does not exist."""
        if rows := self.database.find(table, id=id, workspaceId=self.visible):
            return rows[0]
        raise Refusal(404, f"there is no {table.removesuffix('s')} {shorten(id)!r}")


class Needs:
    """A route's caller, whose key has one of these scopes."""

    def __init__(self, *scopes: Scope) -> None:
        self.scopes = scopes

    async def __call__(self, connection: HTTPConnection) -> Caller:
        """Reads `workspace` itself, since a declared parameter costs a tenth of a quick call."""
        key: Key = connection.scope["key"]
        gateway: Gateway = connection.app.state.gateway
        caller = Caller(gateway, key, key.workspace)
        caller.require(*self.scopes)
        named = connection.path_params.get("workspace")
        if named is None and connection.scope["query_string"]:
            named = connection.query_params.get("workspace")
            if named == "all" and named not in gateway.workspaces:
                named = None
        return caller.within(named)


AnyKey = Annotated[Caller, Depends(Needs())]
Admin = Annotated[Caller, Depends(Needs(Scope.ADMIN))]
Provisioner = Annotated[Caller, Depends(Needs(Scope.PROVISION))]
Operator = Annotated[Caller, Depends(Needs(Scope.MANAGE))]
Observer = Annotated[Caller, Depends(Needs(Scope.TELEMETRY))]
SwarmReader = Annotated[Caller, Depends(Needs(*FOLLOWERS["swarm"]))]
Worker = Annotated[Caller, Depends(Needs(Scope.SWARM_WORK, Scope.MANAGE))]
RunReader = Annotated[Caller, Depends(Needs(Scope.RUNS_READ))]
RunFollower = Annotated[Caller, Depends(Needs(*FOLLOWERS["runs"]))]
RunWriter = Annotated[Caller, Depends(Needs(Scope.RUNS_WRITE))]
HarnessUser = Annotated[Caller, Depends(Needs(Scope.HARNESS))]
Dispatcher = Annotated[Caller, Depends(Needs(Scope.COMPUTE))]
IssueReader = Annotated[Caller, Depends(Needs(*FOLLOWERS["issues"]))]
Reporter = Annotated[Caller, Depends(Needs(Scope.ISSUES_FILE))]
Commenter = Annotated[Caller, Depends(Needs(Scope.ISSUES_COMMENT))]
