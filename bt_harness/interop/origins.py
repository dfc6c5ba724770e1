"""The origin of a search's base, whether a harness holds it or the spec's own text tells it."""

from __future__ import annotations

from bt_harness.harness import Harness
from bt_harness.library import Library
from bt_harness.origin import Origin
from bt_harness.runtime import Registry
from bt_harness.spec import Spec


def origin_of(base: Harness | Spec, library: Registry | None = None) -> Origin | None:
    """Find what edits of a spec must keep to, so that they can be carried back to its source.

    A harness from `wrap` holds its origin. A spec from `import_xml` says so in a comment on its `tree` line.

    Args:
        base: A harness or a spec.
        library: The spec's library. A harness has its own.

    Returns:
        The origin, or None if it was written as a spec and may become any other.
    """
    if isinstance(base, Harness):
        return base.origin or origin_of(base.spec, base.library)
    if "BTCPP_format=" not in base.entry.source.beside:
        return None
    from bt_harness.interop.btcpp.origin import xml_origin

    return xml_origin(base, Library() if library is None else library)
