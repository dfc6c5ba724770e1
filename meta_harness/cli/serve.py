"""`bth serve`: the team's server."""

import gc
import ipaddress
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from meta_harness.cli.options import MayCallOption, ServedArgument, ServingOptions, listed_names, spec_files


def serve(
    specs: ServedArgument = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 is any free port.")] = 8750,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    data: Annotated[Path, Option(metavar="FOLDER", help="Where everything is kept.")] = Path(".bth-server"),
    new_admin_key: Annotated[
        bool, Option("--new-admin-key", help="Revoke the administrator's key, and show a new one.")
    ] = False,
    cores: Annotated[
        int | None, Option(metavar="N", min=1, help="Workers for all jobs together. Default: one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the cases of searches on this Dask cluster.")
    ] = None,
    may_call: MayCallOption = None,
    allow_code: Annotated[
        bool, Option("--allow-code", help="Take specs that define functions, and let searches write some.")
    ] = False,
    quota: Annotated[
        int, Option(metavar="MB", min=0, help="The room for each workspace's files and attachments.")
    ] = 1000,
    *,
    given: ServingOptions,
) -> None:
    """Serve harnesses, searches and what they learn to a team.

    The first start prints the administrator's key, once.
    """
    from meta_harness.server import Gateway, Setup, create_app, serving

    setup = Setup(
        spec_files(specs or []),
        library=given.reference,
        evaluate=given.evaluate,
        model=given.model_name,
        proposer_model=given.proposer_model,
        model_options=given.alone(),
        usd=given.usd,
        cores=cores or os.cpu_count() or 1,
        scheduler=scheduler,
        plugins=given.plugins or (),
        quota=quota * 10**6,
        allow_code=allow_code,
        may_call=listed_names(may_call),
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Gateway(data, setup) as gateway:
        if new_admin_key:
            gateway.keys.revoke_admin()
        with serving(create_app(gateway), host, port) as address:
            # Only now, so that a start that fails does not use up the one showing.
            key = None if gateway.keys.has_admin else gateway.keys.replace_admin()
            print(f"BTH_SERVER={address}" + (f"\nBTH_KEY={key}" if key else ""), flush=True)
            _welcome(address, key, list(gateway.harnesses), host)
            gc.freeze()  # A collection stops every request, and need not look through all that was imported.
            while True:
                time.sleep(3600)


def _welcome(address: str, key: str | None, harnesses: list[str], host: str) -> None:
    lines = [f"Serving {', '.join(harnesses) or 'no harness'}. Ctrl-C stops."]
    if key:
        lines.append("That is the administrator's key. Keep it: it is not shown again.")
    login = f"#key={key}" if key and sys.stderr.isatty() else ""
    lines.append(f"In a browser: {address}/{login}")
    if not _is_loopback(host):
        lines.append("Other machines can reach this address, and keys travel unencrypted: put TLS in front.")
    print(*lines, sep="\n", file=sys.stderr)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
