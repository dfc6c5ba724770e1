"""The routes, put together behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from bt_harness.errors import HarnessError
from bt_harness.spec.messages import shorten
from meta_harness.server.gateway import Gateway
from meta_harness.server.guard import Guard
from meta_harness.server.routes import about, keys, ledger, login
from meta_harness.server.wire import VERSION, Refusal, Reply

ROUTERS = [
    about.public,
    about.router,
    ledger.router,
    keys.router,
    login.router,
    # Pages mount here: add their router to this list.
]

_STATUSES = {
    **dict.fromkeys(["unknown_session", "unknown_agent", "unknown_checkpoint"], 404),
    **dict.fromkeys(["busy", "session_exists", "waiting", "not_waiting"], 409),
    **dict.fromkeys(["store", "unreadable", "configuration", "missing_resource"], 500),
}


def create_app(gateway: Gateway) -> FastAPI:
    """An ASGI app for a server that runs on trio."""
    app = FastAPI(title="bth serve", version=VERSION, openapi_url=None, lifespan=_background)
    app.state.gateway = gateway
    for router in ROUTERS:
        app.include_router(router)
    for kind in (HarnessError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    public = {route.path for route in about.public.routes if isinstance(route, Route)}
    app.add_middleware(Guard, gateway, public)
    return app


@asynccontextmanager
async def _background(app: FastAPI) -> AsyncIterator[None]:
    yield


async def _explain(request: Request, error: Exception) -> Reply:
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
        case _:
            assert isinstance(error, HTTPException)
            refusal = Refusal(error.status_code, f"{error.detail}; /api/spec lists the routes", error.headers)
    return refusal.reply()
