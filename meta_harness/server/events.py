"""The log of everything that was written, and the streams that follow it.

A stream has no queue, only a position in the log. So a slow reader costs nothing and loses nothing, and
replay is the same code as following.
"""

from collections.abc import Callable, Collection
from typing import Literal

import trio

from meta_harness.server.database import Database, matching
from meta_harness.server.streams import Write, event
from meta_harness.server.wire import Json, encode

Channel = Literal["runs", "swarm", "compute", "issues", "debates", "keys", "sessions", "log"]
"""No stream follows the last three."""
HIDDEN_RECORDS = """
SELECT number FROM records, (SELECT ? AS reader)
WHERE readers IS NOT NULL AND reader NOT IN (SELECT value FROM json_each(readers)) AND reader IS NOT NULL
"""
"""Takes a key's `reader`."""
READABLE = f"coalesce(about, 0) NOT IN ({HIDDEN_RECORDS})"
HEARTBEAT_SECONDS = 15
_BATCH = 100


class Events:
    def __init__(self, database: Database) -> None:
        self.open_streams = 0
        self._database = database
        self._grown = trio.Event()
        self._loop: trio.lowlevel.TrioToken | None = None

    def record(
        self,
        workspace: str,
        actor: str | None,
        channel: Channel,
        name: str,
        detail: str,
        data: Json,
        action: str | None = None,
        *,
        alias: str | None = None,
        about: int | None = None,
    ) -> None:
        """`name` and `data` are what streams send; `action` and `detail` are the activity log's.

        The protocol has two names for some events, so streams send those again as `alias`. An event `about`
        a record is only for that record's readers.
        """
        now = self._database.now()
        line = encode({"workspaceId": workspace, "timestamp": now} | data).decode()
        row: Json = {
            "workspaceId": workspace,
            "channel": channel,
            "name": name,
            "line": line,
            "createdAt": now,
            "actor": actor,
            "action": action or name,
            "detail": detail,
            "alias": alias,
            "about": about,
        }
        self._database.insert("events", row)
        if self._loop and self.open_streams:
            self._loop.run_sync_soon(self._wake, idempotent=True)

    def _wake(self) -> None:
        self._grown.set()
        self._grown = trio.Event()

    def last_id(self, before: str | None = None) -> int:
        sql = "SELECT id FROM events WHERE createdAt < ? ORDER BY id DESC LIMIT 1"
        row = self._database.one(sql, before or "9")  # Every time sorts before "9".
        return int(row["id"]) if row else 0

    async def follow(
        self,
        write: Write,
        workspace: str | None,
        reader: str | None,
        channels: Collection[str],
        after: int,
        heartbeat: Callable[[], Json],
    ) -> None:
        where, values = matching(workspaceId=workspace)
        sql = (
            f"SELECT id, name, alias, line FROM events WHERE {where} AND {READABLE} AND id > ? "
            f"AND channel IN ({', '.join('?' * len(channels))}) ORDER BY id LIMIT {_BATCH}"
        )
        self._loop = trio.lowlevel.current_trio_token()
        beat = trio.current_time() + HEARTBEAT_SECONDS
        self.open_streams += 1
        try:
            while True:
                grown = self._grown
                newest = self.last_id()
                rows = self._database.all(sql, *values, reader, after, *channels)
                if rows:
                    after = rows[-1]["id"]
                    await write(b"".join(map(_sent, rows)))
                if len(rows) < _BATCH:
                    # Past what is for other streams too, or each write would have it all scanned again.
                    after = max(after, newest)
                    with trio.move_on_at(beat):
                        await grown.wait()
                if trio.current_time() >= beat:
                    beat = trio.current_time() + HEARTBEAT_SECONDS
                    await write(event("heartbeat", heartbeat()))
        finally:
            self.open_streams -= 1


def _sent(row: Json) -> bytes:
    line = row["line"].encode()
    return b"".join(event(name, line, row["id"]) for name in (row["name"], row["alias"]) if name)
