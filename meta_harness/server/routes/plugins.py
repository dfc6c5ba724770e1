"""The routes that plugins add."""

from fastapi import APIRouter, Depends

from bt_harness.plugins import Plugin, Plugins
from meta_harness.server.access import Needs
from meta_harness.server.keys import Scope


def router_of(plugins: Plugins) -> APIRouter:
    """Each has a prefix of its own, so it hides no route, and serves only keys that may run its leaves."""
    router = APIRouter(dependencies=[Depends(Needs(Scope.HARNESS))])

    def mount(plugin: Plugin) -> tuple[()]:
        for own in plugin.routes():
            router.include_router(own, prefix=f"/plugins/{plugin.name}")
        return ()

    plugins.gather("routes", mount)
    return router
