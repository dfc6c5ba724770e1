"""Scars: what was tried and failed, so that nobody pays for it again."""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from meta_harness.server.access import Caller, SwarmReader, Worker
from meta_harness.server.bodies import ParsedOnce
from meta_harness.server.database import portions
from meta_harness.server.streams import listing
from meta_harness.server.swarm import leases
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Offset, Refusal, Text, Title

router = APIRouter(prefix=SWARM, route_class=ParsedOnce)
MAX_KEYWORD_WORDS = 4
Keyword = Annotated[Name, Field(pattern=rf"^\W*\w+(\W+\w+){{0,{MAX_KEYWORD_WORDS - 1}}}\W*$")]


class Scar(Body):
    scar_id: Name
    title: Title
    mechanism: Text | None = None
    root_cause: Text | None = None
    rule: Text | None = None
    source_node: Name | None = None
    forbidden_keywords: list[Keyword] = Field([], max_length=50)
    problem: Name | None = Field(None, description="Names the cases, evaluator and library of a search.")
    spec: Text | None = Field(None, description="The spec that failed on that problem.")


class Scars(Body):
    scars: list[Scar] = Field(max_length=2000)


@router.get("/scars")
def list_scars(
    caller: SwarmReader, problem: str | None = None, limit: Limit = 1000, offset: Offset = 0
) -> Response:
    """Scars, the oldest first."""
    database = caller.database
    wanted = {"swarmId": caller.workspace, "problem": problem}
    scars = database.each("scars", "ORDER BY rowid LIMIT ? OFFSET ?", limit, offset, **wanted)
    total = database.count("scars", **wanted)
    return listing("scars", scars, swarmId=caller.workspace, totalScars=total, timestamp=database.now())


@router.post("/scars", status_code=201)
async def publish_scar(caller: Worker, body: Scar) -> Json:
    """Publish a scar to every node."""
    return {"success": True, "status": "broadcasted", "scar": publish(caller, body)}


def publish(caller: Caller, given: Scar) -> Json:
    with caller.database.transaction():
        scar = _row(caller, given)
        if not caller.database.insert("scars", scar, "IGNORE"):
            raise Refusal(409, f"there is already a scar {given.scar_id}")
        data = {"scarIds": [given.scar_id], "scar": scar}
        leases.announce(caller, "scar_broadcast", f"published {given.scar_id}: {given.title}", data)
    return scar


@router.post("/scars/batch", status_code=201)
def publish_scars(caller: Worker, body: Scars) -> Json:
    """Publish many scars, with an event for each megabyte. Those that are known are skipped."""
    published = 0
    for rows in portions(_row(caller, scar) for scar in body.scars):
        with caller.database.transaction():
            new = [row["scarCode"] for row in rows if caller.database.insert("scars", row, "IGNORE")]
            if new:
                data = {"scarIds": new, "scar": None}
                leases.announce(caller, "scar_broadcast", f"published {len(new)} scar(s)", data)
        published += len(new)
    return {"success": True, "published": published}


def vetoes(caller: Caller) -> Callable[[str], str | None]:
    """Gives the code of a scar that forbids a text, by a whole word or phrase in any letter case."""
    rows = caller.database.find("scars", "AND forbiddenKeywords != '[]'", swarmId=caller.workspace)
    codes = {_words(keyword): row["scarCode"] for row in rows for keyword in row["forbiddenKeywords"]}

    def veto(text: str) -> str | None:
        if not codes:
            return None
        words = _words(text)
        lengths = range(1, MAX_KEYWORD_WORDS + 1)
        phrases = (words[start : start + length] for start in range(len(words)) for length in lengths)
        return next((codes[phrase] for phrase in phrases if phrase in codes), None)

    return veto


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def _row(caller: Caller, scar: Scar) -> Json:
    """The protocol lists a scar under other names than it takes one."""
    return scar.model_dump(include={"root_cause", "forbidden_keywords", "problem", "spec"}) | {
        "swarmId": caller.workspace,
        "scarCode": scar.scar_id,
        "name": scar.title,
        "description": scar.mechanism,
        "vetoRule": scar.rule,
        "nodeId": caller.acting_as(scar.source_node),
        "author": caller.key.name,
        "createdAt": caller.database.now(),
    }
