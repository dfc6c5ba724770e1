"""What issues, tasks, files, debates and the like have in common: a workspace, readers, and an event."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from bt_harness.spec.messages import shorten
from meta_harness.server.access import Caller
from meta_harness.server.database import matching
from meta_harness.server.events import HIDDEN_RECORDS, Channel
from meta_harness.server.wire import Json, Refusal


@dataclass(frozen=True)
class Kind:
    """One kind of record. Each change is saved together with its event, which is also its line in the log.

    A record that is in another workspace, or has readers that the caller is not among, does not exist.
    """

    name: str
    channel: Channel
    event: str
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The event's second name, by what was done."""
    parent: "Kind | None" = None
    """Whoever may read a parent may read its children, so they are only to be reached through it."""
    is_numbered: bool = False

    def add(
        self,
        caller: Caller,
        fields: Json,
        *,
        under: Json | None = None,
        readers: Collection[str] | None = None,
        announcing: Json | None = None,
    ) -> Json:
        """Save a new record, and return it. `announcing` has more fields for its event."""
        database = caller.database
        now = caller.database.now()
        with database.transaction():
            if self.is_numbered:
                id: int | str = database.count("records", kind=self.name) + 1
            else:
                id = self.new_id()
            workspace = under["workspaceId"] if under else caller.workspace
            record: Json = {"id": id, "author": caller.key.principal} | fields
            record |= {"workspaceId": workspace, "createdAt": now, "updatedAt": now}
            row = {"kind": self.name, "id": str(record["id"]), "workspaceId": workspace, "record": record}
            row["parentId"] = str(under["id"]) if under else None
            row["readers"] = None if readers is None else sorted(readers)
            database.insert("records", row)
            self._announce(caller, "created", record, announcing)
        return record

    def new_id(self) -> str:
        return f"{self.name}-{secrets.token_hex(8)}"

    def get(self, caller: Caller, id: int | str, under: Json | None = None) -> Json:
        if found := self.find(caller, under=under, id=str(id)):
            return found[0]
        raise Refusal(404, f"there is no {self.name} {shorten(str(id))!r}")

    def find(
        self, caller: Caller, limit: int = -1, offset: int = 0, *, under: Json | None = None, **equal: Any
    ) -> list[Json]:
        """The records with these values, the newest first. A None matches any record."""
        where, values = self._matching(caller, under, equal)
        sql = f"SELECT record FROM records WHERE {where} ORDER BY number DESC LIMIT ? OFFSET ?"
        return [row["record"] for row in caller.database.all(sql, *values, limit, offset)]

    def children_of(self, caller: Caller, parent: Json) -> list[Json]:
        """The oldest first."""
        return self.find(caller, under=parent)[::-1]

    def count(self, caller: Caller, *, under: Json | None = None, **equal: Any) -> int:
        where, values = self._matching(caller, under, equal)
        return caller.database.count_where("records", where, *values)

    def change(self, caller: Caller, record: Json, changes: Json, verb: str = "updated") -> Json:
        """Save the changes, and return the record as it now is."""
        changed = record | changes | {"updatedAt": caller.database.now()}
        with caller.database.transaction():
            caller.database.update("records", {"record": changed}, kind=self.name, id=str(record["id"]))
            self._announce(caller, verb, changed)
        return changed

    def set_readers(self, caller: Caller, record: Json, readers: Collection[str] | None) -> None:
        """None is everyone in the workspace. It holds for the record's past events too."""
        listed = None if readers is None else sorted(readers)
        caller.database.update("records", {"readers": listed}, kind=self.name, id=str(record["id"]))

    def remove(self, caller: Caller, record: Json) -> None:
        with caller.database.transaction():
            self._announce(caller, "deleted", record)
            caller.database.all("DELETE FROM records WHERE kind = ? AND id = ?", self.name, str(record["id"]))

    def _matching(self, caller: Caller, under: Json | None, equal: Json) -> tuple[str, list[Any]]:
        columns = {"kind": self.name, "workspaceId": caller.visible, "parentId": under and str(under["id"])}
        for name, value in equal.items():
            columns[name if name == "id" else f"json_extract(record, '$.{name}')"] = value
        where, values = matching(**columns)
        return f"{where} AND number NOT IN ({HIDDEN_RECORDS})", [*values, caller.key.reader]

    def _announce(self, caller: Caller, verb: str, record: Json, more: Json | None = None) -> None:
        database = caller.database
        action = f"{self.name}_{verb}"
        (row,) = database.find("records", kind=self.name, id=str(record["id"]))
        if self.parent:
            (row,) = database.find("records", kind=self.parent.name, id=row["parentId"])
        data = {"type": self.name, "action": verb, "payload": {"action": verb, self.name: record}}
        title = record.get("title") or record.get("name")
        detail = f"{verb} {self.name} {record['id']}" + (f": {title}" if title else "")
        caller.gateway.events.record(
            record["workspaceId"],
            caller.key.principal,
            self.channel,
            self.event,
            detail,
            data | (more or {}),
            action,
            alias=self.aliases.get(verb),
            about=row["number"],
        )
