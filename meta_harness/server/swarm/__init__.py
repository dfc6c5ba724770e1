"""The coordination plane. No route awaits between reading and writing, which makes each one atomic."""

from fastapi import APIRouter

from meta_harness.server.swarm import (
    assistance,
    audits,
    debates,
    dispositions,
    frontiers,
    nodes,
    overview,
    patrol,
    scars,
    waves,
)

router = APIRouter(tags=["coordination"])
for _module in (overview, nodes, frontiers, assistance, audits, scars, debates, patrol, waves, dispositions):
    router.include_router(_module.router)
