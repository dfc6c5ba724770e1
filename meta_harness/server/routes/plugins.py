"""The routes that plugins add. To the protocol, each such plugin is a domain module."""

from fastapi import APIRouter, Depends

from bt_harness.plugins import Plugin, Plugins
from meta_harness.server.access import Needs
from meta_harness.server.keys import Scope
from meta_harness.server.wire import ROOT


def router_of(plugins: Plugins) -> tuple[APIRouter, list[str]]:
    """Their routes, for keys that may run their leaves, and the names of the plugins that have some."""
    router = APIRouter(dependencies=[Depends(Needs(Scope.HARNESS))])

    def mount(plugin: Plugin) -> list[str]:
        routers = list(plugin.routes())
        for own in routers:
            router.include_router(own, prefix=f"/plugins/{plugin.name}")
            router.include_router(own, prefix=f"{ROOT}/{plugin.name}")
        return [plugin.name] if routers else []

    return router, list(plugins.gather("routes", mount))
