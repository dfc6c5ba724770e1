"""API keys, and the tickets that stand for them in a browser. Only their hashes are stored."""

import hashlib
import math
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum

import trio

from meta_harness.server.database import Database
from meta_harness.server.wire import Json, Refusal

ADMIN_RATE = 10_000
LOGIN_SECONDS = 7 * 24 * 3600


class Scope(StrEnum):
    ADMIN = "admin:*"
    PROVISION = "ops:workspace-keys:provision"
    MANAGE = "ops:swarm:manage"
    TELEMETRY = "ops:agent:telemetry"
    SWARM_READ = "ops:swarm:read"
    SWARM_WORK = "ops:swarm:work"
    RUNS_READ = "runs:read"
    RUNS_WRITE = "runs:write"
    HARNESS = "harness:run"
    COMPUTE = "compute:dispatch"
    ISSUES_FILE = "ops:issues:file"
    ISSUES_COMMENT = "ops:issues:comment"


AGENT_SCOPES = frozenset(Scope) - {Scope.ADMIN, Scope.PROVISION, Scope.MANAGE}
_FOLLOW_RUNS = (Scope.RUNS_READ, Scope.TELEMETRY)
_FOLLOW_SWARM = (Scope.SWARM_READ, Scope.MANAGE)
FOLLOWERS = {
    "runs": _FOLLOW_RUNS,
    "swarm": _FOLLOW_SWARM,
    "debates": _FOLLOW_SWARM,
    "compute": _FOLLOW_RUNS + _FOLLOW_SWARM,
    "issues": (Scope.ISSUES_FILE, Scope.ISSUES_COMMENT, Scope.RUNS_READ),
}
"""For each channel of events, the scopes of which a key needs one."""


@dataclass(eq=False)
class Key:
    """Only an administrator's has no workspace and no node."""

    id: str
    name: str
    workspace: str | None
    node: str | None
    scopes: frozenset[str]
    rate: int
    requests: dict[trio.CancelScope, str | None] = field(default_factory=dict)
    """What is under way, each with its browser's ticket, so that revoking or logging out ends it."""
    _spent: float = 0
    _spent_at: float = 0

    @property
    def principal(self) -> str:
        return self.node or self.name

    @property
    def role(self) -> str:
        if self.may(Scope.ADMIN):
            return "admin"
        if self.may(Scope.PROVISION):
            return "platform"
        return "agent"

    @property
    def reader(self) -> str | None:
        """Who it is among a record's readers. None for an operator, who reads them all."""
        return None if self.may(Scope.MANAGE) else self.principal

    @property
    def channels(self) -> set[str]:
        return {channel for channel, scopes in FOLLOWERS.items() if any(map(self.may, scopes))}

    def may(self, scope: str) -> bool:
        return scope in self.scopes or Scope.ADMIN in self.scopes

    @contextmanager
    def working(self, ticket: str | None) -> Iterator[trio.CancelScope]:
        """A block that is cancelled when this key is revoked, or that ticket's browser logs out."""
        with trio.CancelScope() as scope:
            self.requests[scope] = ticket
            try:
                yield scope
            finally:
                del self.requests[scope]

    def spend(self, now: float) -> None:
        """A leaky bucket that holds one minute's requests."""
        spent = max(0, self._spent - max(0, now - self._spent_at) * self.rate / 60)
        if spent + 1 > self.rate:
            wait = math.ceil((spent + 1 - self.rate) * 60 / self.rate)
            message = f"this key is over its limit of {self.rate:,} requests a minute"
            raise Refusal(429, message, {"Retry-After": str(wait)})
        self._spent = spent + 1
        self._spent_at = now


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_hash = {row["hash"]: _key(row) for row in database.find("keys", "AND revokedAt IS NULL")}

    def find(self, token: str) -> Key | None:
        """Hashes are compared, so the time that this takes says nothing about a token."""
        return self._by_hash.get(_hash(token))

    def create(
        self,
        name: str,
        scopes: Collection[str] = AGENT_SCOPES,
        workspace: str | None = "default",
        *,
        rate: int = 600,
        node: str | None = None,
        parent: Key | None = None,
    ) -> str:
        """The token, which cannot be had again."""
        token = "bth_" + secrets.token_urlsafe(32)
        row: Json = {
            "id": "key-" + secrets.token_hex(6),
            "hash": _hash(token),
            "name": name,
            "workspaceId": workspace,
            "nodeId": (node or name) if workspace else None,
            "rateLimitPerMin": rate,
            "parentId": parent.id if parent else None,
            "createdAt": self._database.now(),
            "scopes": sorted(scopes),
        }
        self._database.insert("keys", row)
        self._by_hash[row["hash"]] = _key(row)
        return token

    @property
    def has_admin(self) -> bool:
        return any(key.may(Scope.ADMIN) for key in self._by_hash.values())

    def revoke_admin(self) -> None:
        """The keys that it made stay valid."""
        for key in [key for key in self._by_hash.values() if key.may(Scope.ADMIN)]:
            self.revoke(key.id)

    def replace_admin(self) -> str:
        with self._database.transaction():
            self.revoke_admin()
            return self.create("admin", [Scope.ADMIN], None, rate=ADMIN_RATE)

    def revoke(self, id: str) -> list[str]:
        """The ids of the keys that ended: this one, and those that it delegated to."""
        ended = self._database.all(
            "UPDATE keys SET revokedAt = ? WHERE ? IN (id, parentId) AND revokedAt IS NULL "
            "RETURNING id, hash",
            self._database.now(),
            id,
        )
        for row in ended:
            for request in self._by_hash.pop(row["hash"]).requests:
                request.cancel()
        return [row["id"] for row in ended]

    def describe(self, workspace: str, id: str | None = None) -> list[Json]:
        rows = self._database.find("keys", "ORDER BY rowid", workspaceId=workspace, id=id)
        return [{name: value for name, value in row.items() if name != "hash"} for row in rows]

    def log_in(self, key: Key) -> str:
        database = self._database
        ticket = secrets.token_urlsafe(32)
        with database.transaction():
            database.all("DELETE FROM logins WHERE expiresAt < ?", database.now())
            row = {"hash": _hash(ticket), "keyId": key.id, "expiresAt": database.now(LOGIN_SECONDS)}
            database.insert("logins", row)
        return ticket

    def log_out(self, key: Key, ticket: str) -> None:
        self._database.all("DELETE FROM logins WHERE hash = ?", _hash(ticket))
        for request, its_ticket in key.requests.items():
            if its_ticket == ticket:
                request.cancel()

    def find_by_ticket(self, ticket: str) -> Key | None:
        row = self._database.one(
            "SELECT keys.hash FROM logins JOIN keys ON keys.id = keyId "
            "WHERE logins.hash = ? AND expiresAt > ?",
            _hash(ticket),
            self._database.now(),
        )
        return self._by_hash.get(row["hash"]) if row else None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _key(row: Json) -> Key:
    scopes = frozenset(row["scopes"])
    return Key(row["id"], row["name"], row["workspaceId"], row["nodeId"], scopes, row["rateLimitPerMin"])
