"""Where the project's own files are, and how users' text files are read."""

import os
from pathlib import Path

from bt_harness.errors import InputError


def shipped(name: str) -> Path:
    """The path of a file that comes with the project, by a `name` such as `specs/starters/router.bt`.

    Those under `grammars/` and `specs/`, and the demo's under `examples/`, are inside the package in a wheel,
    and beside it in a checkout.
    """
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name


def cache_directory() -> Path:
    """The only place, outside a run directory, that the project writes to."""
    import platformdirs

    return Path(os.environ.get("BTH_CACHE") or platformdirs.user_cache_dir("meta-bt-harness"))


def read_text(path: Path, max_bytes: int) -> str:
    """A UTF-8 file's text, without any BOM. Raises `InputError` if it is unreadable or too large."""
    try:
        if path.stat().st_size <= max_bytes:
            with path.open(encoding="utf-8-sig") as file:
                # A pipe has no size to ask for.
                if len(text := file.read(max_bytes + 1)) <= max_bytes:
                    return text
        raise InputError(f"{path}: the file is over the limit of {max_bytes:,} bytes")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from error


def write_file(path: Path, content: str | bytes) -> None:
    """All or nothing: a full disk or a Ctrl-C leaves the old file whole. Text is written as UTF-8."""
    if isinstance(content, str):
        content = content.encode()
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content)
    except BrokenPipeError:
        raise  # Its reader left, which the command line takes quietly.
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error


def _replace(target: Path, content: bytes) -> None:
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()
