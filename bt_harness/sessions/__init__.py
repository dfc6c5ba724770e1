"""Conversations of many turns, which outlive a process and may wait for a person."""

from bt_harness.errors import SessionError
from bt_harness.sessions.directory import Sessions
from bt_harness.sessions.journal import add_ask_person
from bt_harness.sessions.records import Checkpoint, Memory, Question, Turn
from bt_harness.sessions.session import Session
from bt_harness.sessions.stores import FolderStore, MemoryStore, Store

__all__ = [
    "Checkpoint",
    "FolderStore",
    "Memory",
    "MemoryStore",
    "Question",
    "Session",
    "SessionError",
    "Sessions",
    "Store",
    "Turn",
    "add_ask_person",
]
