"""A spec that a client has sent. Every one passes here before it is checked, run or searched.

The fitted files that a workspace may use are gathered in a folder of its own, since they can hold cases.
"""

from pathlib import Path

from bt_harness import ConfigurationError, Harness, InputError, Model, Spec, check_spec, fitted, parse_bt_spec
from meta_harness.server import uploads
from meta_harness.server.access import Caller
from meta_harness.server.gateway import Gateway
from meta_harness.server.team.drive import latest_files
from meta_harness.server.wire import Json


def clients_harness(caller: Caller, text: str, model: Model | None) -> Harness:
    """The spec with the operator's leaves. Raises `SpecError` if it is invalid, or `InputError`."""
    gateway = caller.gateway
    spec = parse_bt_spec(text)
    if spec.has_code and not (gateway.setup.allow_code or _has_served_code(gateway, spec)):
        raise InputError(
            "this server takes no spec with functions; its operator can start it with --allow-code"
        )
    if names := fitted.names_in(spec):
        folder = gateway.fitted_folder(caller.workspace)
        for name in names:
            if not (folder / name).exists():
                _gather(caller, name, folder)
        check_spec(spec, gateway.library)  # While its faults are told without the server's path.
        spec = _beside(text, folder)
    return Harness(spec, gateway.library, model)


def files_of_pick(gateway: Gateway, job: Json, text: str) -> dict[str, Path]:
    """The files that a search's pick needs. From now on its workspace may use them."""
    folder = gateway.job_folder(job["id"])
    spec = _beside(text, folder / "run")
    if not all((folder / "run" / name).exists() for name in fitted.names_in(spec)):
        spec = _beside(text, folder)  # It is still the spec that was sent.
    files = fitted.files_of(spec)
    shared = gateway.fitted_folder(job["workspaceId"])
    if not all((shared / name).exists() for name in files):
        fitted.copy_files(spec, shared)
    return files


def _has_served_code(gateway: Gateway, spec: Spec) -> bool:
    """Whether its functions are all the operator's own, as in a served spec and what a search made of it."""
    own = {function for harness in gateway.harnesses.values() for function in harness.spec.functions}
    return own.issuperset(spec.functions)


def _beside(text: str, folder: Path) -> Spec:
    return parse_bt_spec(text, str(folder / "spec.bt"))


def _gather(caller: Caller, name: str, folder: Path) -> None:
    """From a served spec, or from the drive."""
    for harness in caller.gateway.harnesses.values():
        if name in fitted.names_in(harness.spec):
            fitted.copy_files(harness.spec, folder)
            return
    for path, file in latest_files(caller).items():
        if path.rpartition("/")[2] == name:
            uploads.copy(caller.gateway, file, folder / name)
            try:
                fitted.files.read(folder / name)
            except ConfigurationError as error:
                (folder / name).unlink()
                raise InputError(str(error).replace(str(folder / name), path)) from None
            return
    raise InputError(f"the spec needs the fitted file {name}; upload it to the drive")
