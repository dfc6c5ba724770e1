"""The routes, put together behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from bt_harness.errors import HarnessError
from bt_harness.spec.messages import shorten
from meta_harness.server import councils, pages, swarm
from meta_harness.server.aliases import DOMAIN_MODULES, module_of, not_installed
from meta_harness.server.gateway import Gateway, logged
from meta_harness.server.guard import Guard
from meta_harness.server.jobs import Jobs
from meta_harness.server.pages.frame import refused
from meta_harness.server.routes import about, compute, harnesses, keys, ledger, login, plugins, sessions
from meta_harness.server.swarm.leases import sweep
from meta_harness.server.team import drive, issues, notifications, tasks
from meta_harness.server.wire import ROOT, VERSION, Refusal

ROUTERS = [
    harnesses.router,
    about.public,
    about.router,
    ledger.router,
    keys.router,
    login.router,
    sessions.router,
    compute.router,
    councils.router,
    swarm.router,
    issues.router,
    tasks.router,
    drive.router,
    notifications.router,
    pages.router,
]

SWEEP_SECONDS = 5
_STATUSES = {
    **dict.fromkeys(["unknown_session", "unknown_agent", "unknown_checkpoint"], 404),
    **dict.fromkeys(["busy", "session_exists", "waiting", "not_waiting"], 409),
    **dict.fromkeys(["store", "unreadable", "configuration", "missing_resource"], 500),
}


def create_app(gateway: Gateway) -> FastAPI:
    """Make the web app that serves a gateway.

    Args:
        gateway: The specs, models and stored data to serve.

    Returns:
        An ASGI app. It needs a server that runs on trio, such as `serving`.
    """
    app = FastAPI(title="bth serve", version=VERSION, openapi_url=None, lifespan=_background)
    app.state.gateway = gateway
    app.state.jobs = Jobs(gateway)
    app.state.councils = councils.Councils(gateway)
    for router in ROUTERS:
        app.include_router(router)
    added, modules = plugins.router_of(gateway.plugins)
    app.include_router(added)  # Last, so that it hides no route.
    for kind in (HarnessError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    public = {route.path for route in about.public.routes if isinstance(route, Route)}
    app.add_middleware(Guard, gateway, public, modules)
    return app


@asynccontextmanager
async def _background(app: FastAPI) -> AsyncIterator[None]:
    async def watch_leases() -> None:
        while True:
            await trio.sleep(SWEEP_SECONDS)
            with logged("checking leases"):
                sweep(app.state.gateway)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(app.state.jobs.serve)
        await nursery.start(app.state.councils.serve)
        nursery.start_soon(watch_leases)
        yield
        nursery.cancel_scope.cancel()


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            refusal = error
        case HarnessError():
            status = _STATUSES.get(error.code, 503 if error.retryable else 422)
            refusal = Refusal(status, str(error), code=error.code, context=error.context)
        case RequestValidationError():
            faults = [
                f"{shorten('.'.join(map(str, fault['loc'][1:] or fault['loc'])))}: {fault['msg']}"
                for fault in error.errors()[:5]
            ]
            refusal = Refusal(422, "; ".join(faults))
        case HTTPException(status_code=404) if (module := module_of(request.scope["path"])) in DOMAIN_MODULES:
            return not_installed(module)
        case _:
            assert isinstance(error, HTTPException)
            refusal = Refusal(error.status_code, f"{error.detail}; /api/spec lists the routes", error.headers)
    if refusal.status == 422 and request.scope["path"].startswith(ROOT):
        refusal.status = 400  # The protocol's status for a bad request.
    return refused(refusal, request.scope)
