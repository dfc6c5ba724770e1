"""A harness's runs as lines of JSON, which `read_cases` reads as cases."""

from __future__ import annotations

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bt_harness.errors import ConfigurationError
from bt_harness.runtime.drivers import Pace
from bt_harness.runtime.result import Result
from bt_harness.runtime.run import Run
from bt_harness.runtime.state import reported
from bt_harness.spec.operations import to_json

FORMAT = 1


def open_log(path: str | Path) -> Path:
    """Make the file if there is none, and return its whole path. Raises `ConfigurationError`."""
    file = Path(path).absolute()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        _append(file, "")
    except OSError as error:
        raise ConfigurationError(f"{path}: cannot log runs there: {error.strerror}") from error
    return file


class LoggedRun(Run):
    """Adds a line to `log` when it ends. A line that cannot be written is reported, and changes nothing."""

    def __init__(self, log: Path, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.log = log

    def finish(self) -> Result:
        inputs, began = self._inputs(), time.perf_counter()
        return self._logged(super().finish(), inputs, began)

    async def drive(self, pace: Pace | None = None) -> Result:
        inputs, began = self._inputs(), time.perf_counter()
        return self._logged(await super().drive(pace), inputs, began)

    def _inputs(self) -> Any:
        """A copy, made before any leaf can change them."""
        with reported("logging a run"):
            declared = self._program.spec.entry.inputs
            return to_json({symbol.name: self.symbols.get(symbol.name) for symbol in declared})
        return None

    def _logged(self, result: Result, inputs: Any, began: float) -> Result:
        if inputs is None:
            return result
        spec = self._program.spec
        line = {
            "bth_log": FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "spec": spec.digest,
            "tree": spec.entry.name,
            "inputs": inputs,
            "outputs": result.outputs,
            "status": result.outcome,
            "error": str(result.error) if result.error else None,
            "tokens": result.usage.tokens,
            "usd": result.usage.usd,
            "seconds": round(time.perf_counter() - began, 6),
        }
        with reported("logging a run"):
            # ASCII, so that a line that a crash cuts short leaves the file readable.
            _append(self.log, json.dumps(line, default=to_json) + "\n")
        return result


def _append(file: Path, text: str) -> None:
    """One write to a file that is opened anew, so that processes can share it and it can be rotated."""
    descriptor = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
