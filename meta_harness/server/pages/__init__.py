"""What a browser sees. The server writes the HTML, from the report's parts, and scripts put it in place."""

from fastapi import APIRouter

from meta_harness.server.pages import council, playground, runs, search

router = APIRouter(tags=["pages"], include_in_schema=False)
for page in (runs, search, playground, council):
    router.include_router(page.router)
