"""`bth plugins`: what can be turned on."""

from bt_harness.plugins.finding import installed


def plugins() -> None:
    """List the installed plugins, without importing them. None is on until --plugin names it."""
    offers = installed()
    width = max(map(len, offers), default=0)
    for name, entries in offers.items():
        for entry in entries:
            package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
            print(f"{name:{width}}  {package}  {entry.value}")
