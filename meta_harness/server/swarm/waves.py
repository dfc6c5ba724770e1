"""Waves: topping up a cluster's frontiers, from the problems that its drive holds."""

from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import PurePosixPath

from fastapi import APIRouter
from pydantic import Field

from meta_harness.server.access import Caller, SwarmReader, Worker
from meta_harness.server.records import Kind
from meta_harness.server.swarm import leases
from meta_harness.server.swarm.frontiers import Frontier, register
from meta_harness.server.team.drive import latest_files, latest_tables
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Title

router = APIRouter(prefix=SWARM)
WAVES = Kind("wave", "swarm", "wave_event")


class Replenishment(Body):
    wave_name: Title | None = None
    min_frontiers: int = Field(50, ge=0, le=1000, description="How many should be available afterward.")
    domain_focus: list[Name] = Field([], max_length=100, description="The problems to draw on. Default: all.")
    target_universe: Title | None = None
    custom_candidates: list[Frontier] = Field([], max_length=1000)
    pre_screen_against_scars: bool = True


@router.post("/frontiers/replenish", status_code=201)
async def replenish(caller: Worker, body: Replenishment) -> Json:
    """Add the given frontiers, and then searches of the drive's problems with new seeds."""
    with caller.database.transaction():
        leases.sweep(caller.gateway)
        number = WAVES.count(caller) + 1
        screened = body.pre_screen_against_scars
        given = [each.model_copy(update={"id": f"w{number}_{each.id}"}) for each in body.custom_candidates]
        first = register(caller, given, screened)
        lacking = max(0, body.min_frontiers - leases.count_frontiers(caller, "AVAILABLE"))
        second = register(
            caller, list(islice(_searches(caller, number, body.domain_focus), lacking)), screened
        )
        counts = {
            "waveId": number,
            "replenishedCount": len(first["registered"] + second["registered"]),
            "vetoedCount": len(first["vetoed"] + second["vetoed"]),
        }
        about = {"name": body.wave_name or f"Wave {number}", "targetUniverse": body.target_universe}
        wave = WAVES.add(caller, about | counts | {"waveName": about["name"]})
    available = leases.count_frontiers(caller, "AVAILABLE")
    note = None
    if available < body.min_frontiers:
        note = "too few candidates: give customCandidates, or put NAME.bt and NAME.csv in the drive"
    queue = {"activeFrontiersInQueue": available, "note": note, "timestamp": wave["createdAt"]}
    return {"success": True} | counts | queue


@router.get("/waves")
def list_waves(caller: SwarmReader, limit: Limit = 1000) -> Json:
    """The waves, the newest first."""
    return {"swarmId": caller.workspace, "waves": WAVES.find(caller, limit)}


@router.get("/frontiers/catalog-stats")
async def catalog_stats(caller: SwarmReader) -> Json:
    """Whether there is work left. It is low when there are fewer free frontiers than nodes."""
    leases.sweep(caller.gateway)
    available = leases.count_frontiers(caller, "AVAILABLE")
    health = "HEALTHY"
    if not available:
        health = "CRITICAL_STARVATION"
    elif available < caller.database.count("nodes", swarmId=caller.workspace):
        health = "LOW_INVENTORY"
    return {
        "swarmId": caller.workspace,
        "currentWave": WAVES.count(caller),
        "totalFrontiers": leases.count_frontiers(caller),
        "completedFrontiers": leases.count_frontiers(caller, "COMPLETED"),
        "availableFrontiers": available,
        "scarsEnforcedCount": caller.database.count("scars", swarmId=caller.workspace),
        "starvationStatus": health,
    }


def _searches(caller: Caller, wave: int, focus: list[str]) -> Iterator[Frontier]:
    """A problem is a spec, and the cases beside it: `triage.bt` with `triage.csv` or `triage.cases.csv`."""
    files = latest_files(caller)
    problems = []
    for cases in sorted(latest_tables(caller)):
        stem = str(PurePosixPath(cases).with_suffix("")).removesuffix(".cases")
        domain = PurePosixPath(stem).name[:150]
        if f"{stem}.bt" in files and (not focus or domain in focus):
            problems.append((domain, f"{stem}.bt", cases))
    for (domain, spec, cases), seed in zip(cycle(problems), count(leases.count_frontiers(caller) + 1)):
        title = f"Search {domain} with the seed {seed}"
        description = f"The drive's {spec} on its {cases}, with the seed {seed}."
        yield Frontier(id=f"w{wave}_{domain}-{seed}", title=title, domain=domain, description=description)
