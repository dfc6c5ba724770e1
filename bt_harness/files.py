"""Where the project's own files are, and how users' text files are read."""

import os
from pathlib import Path

from bt_harness.errors import InputError


def shipped(name: str) -> Path:
    """A file under `grammars/` or `specs/`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name


def cache_directory() -> Path:
    """The only place, outside a run directory, that the project writes to."""
    import platformdirs

    return Path(os.environ.get("BTH_CACHE") or platformdirs.user_cache_dir("meta-bt-harness"))


def read_text(path: Path, max_bytes: int) -> str:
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


def write_file(path: Path, text: str) -> None:
    """All or nothing: a full disk or a Ctrl-C leaves the old file whole."""
    if path.exists() and not path.is_file():
        path.write_text(text, encoding="utf-8")
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8", newline="\n")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
    finally:
        if draft.exists():
            draft.unlink()
