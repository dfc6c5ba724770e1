"""Any duplex tool, or any program that speaks frames, as a leaf."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping
from typing import Any, Self

from py_trees.common import Status

from bt_harness.errors import ToolError
from bt_harness.interop.foreign import Input, add_foreign_action
from bt_harness.protocol import ProcessTool, ToolClient
from bt_harness.runtime import NodeContext, Registry
from bt_harness.spec.messages import suggest


def add_tool(
    library: Registry,
    name: str,
    tool: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    output: str | None = None,
    doc: str = "",
) -> ToolLeaf:
    """Add an action that calls a duplex tool, or any program that speaks frames.

    The action fails when the tool does, and raises `ToolError` when the tool answers with an error.

    Args:
        library: The library to add it to.
        name: The action's name in specs.
        tool: A duplex tool, or a command as a list of words.
        inputs: The annotation of each argument, by name. Without it the action takes one dict, `content`.
        output: The field of the tool's content that is the action's result. By default all of it is.
        doc: What a model is told of the action.

    Returns:
        A handle with which to end the program.
    """
    leaf = ToolLeaf(name, tool, output, whole=inputs is None)
    if inputs is None:
        inputs = {"content": dict}
    declared = {key: Input(hint) for key, hint in inputs.items()}
    add_foreign_action(library, name, declared, Any if output else dict, doc, leaf.call)
    return leaf


class ToolLeaf:
    """The handle that `add_tool` returns. Close it, or use it in a `with` block.

    A program starts with the first call, and again after it has exited. A duplex stays its owner's to close.
    """

    def __init__(self, name: str, tool: Any, output: str | None, whole: bool) -> None:
        self._name, self._output, self._whole = name, output, whole
        self._command = tool if isinstance(tool, list | tuple | str) else None
        self._client = ToolClient(tool) if self._command is None else None
        self._process: ProcessTool | None = None
        self._lock = threading.Lock()

    async def call(self, arguments: dict[str, Any], context: NodeContext) -> Any:
        try:
            future = self._connected().submit(arguments["content"] if self._whole else arguments)
            content = await asyncio.wrap_future(future)
        except ToolError as error:
            if error.context.get("status") == "failure":
                return Status.FAILURE
            raise
        if self._output is None:
            return content
        if self._output not in content:
            raise ToolError(f"{self._name} gave no '{self._output}'; {suggest(self._output, content)}")
        return content[self._output]

    def _connected(self) -> ToolClient:
        with self._lock:
            if self._client is None or (self._process and self._process.source.why_ended):
                self._process = ProcessTool(self._command or ())
                self._client = ToolClient(self._process)
            return self._client

    def close(self) -> None:
        """Cancel the open calls, and end the program."""
        if self._client:
            self._client.close()
        if self._process:
            self._process.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
