"""What makes one model another, as far as a stored score is concerned."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from bt_harness.fingerprints import Code, digest

if TYPE_CHECKING:
    from bt_harness.models.route import Route

Identity = dict[str, dict[str, str]]
"""Facts about each model that may be asked for, by its name. The main model comes first."""

_DIGESTS = ("path on the server", "adapter's code", "adapter's config", "extra_body")
_SECRET = re.compile(r"(?i)(key|token|secret|password|authorization|credentials?)$")


def identity_of(route: Route) -> dict[str, str]:
    """A path or a config may hold a secret, so only their digests are given."""
    facts = {}
    if route.endpoint:
        address = urlsplit(route.endpoint.address)
        facts["server"] = f"{address.scheme}://{route.endpoint.host}"
        facts["path on the server"] = digest(address.path.rstrip("/"))
    else:
        facts["server"] = "an adapter"
        facts["adapter's code"] = _AdapterCode().version(route.create_adapter)
        facts["adapter's config"] = digest(without_secrets(route.adapter_config))
    if route.max_tokens:
        facts["max_tokens"] = str(route.max_tokens)
    if route.reasoning:
        facts["reasoning"] = route.reasoning
    if route.extra_body:
        facts["extra_body"] = digest(without_secrets(route.extra_body))
    return facts


def without_secrets(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: without_secrets(value) if isinstance(value, Mapping) else value
        for name, value in config.items()
        if not _SECRET.search(str(name))
    }


def changes(old: Identity, new: Identity) -> list[str]:
    """Each difference in words. An alternative that only one of them has changed no stored score."""
    was, now = next(iter(old)), next(iter(new))
    if was not in new or (was != now and now not in old):
        return [f"the model was {was}, and is now {now}"]
    found = []
    for name in new:
        if name not in old:
            continue
        for fact in old[name] | new[name]:
            before = old[name].get(fact, "not set")
            after = new[name].get(fact, "not set")
            if before == after:
                continue
            if fact in _DIGESTS:
                found.append(f"the {fact} of {name} has changed")
            else:
                found.append(f"the {fact} of {name} was {before}, and is now {after}")
            if fact == "server":
                break
    return found


class _AdapterCode(Code):
    """Also follows an adapter into the models that it passes requests on to."""

    def _parts(self, thing: Any, seen: dict[int, object]) -> Iterator[object]:
        was_seen = id(thing) in seen
        yield from super()._parts(thing, seen)
        routes = getattr(thing, "__dict__", {}).get("_routes")
        if was_seen or not isinstance(routes, dict):
            return
        for route in routes.values():
            if getattr(route, "endpoint", None):
                yield [route.name, identity_of(route)]
            elif hasattr(route, "create_adapter"):
                yield [route.name, without_secrets(route.adapter_config)]
                yield from self._parts(route.create_adapter, seen)
