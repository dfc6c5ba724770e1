"""The served specs: one call, a call as a stream, and frames over a WebSocket."""

import json
from typing import Any

import trio
from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect

from bt_harness import Harness, InputError
from bt_harness.interop.schemas import input_schema, output_schema
from bt_harness.protocol import Tool, create_bt_harness_tool
from bt_harness.protocol.frames import TYPES, URGENT, Frame, Malformed, from_line, is_id, pack_answer
from bt_harness.protocol.tool import STATUSES, TickMode
from bt_harness.runtime import Hook, Span
from bt_harness.spec.messages import shorten, suggest
from meta_harness.server.access import Caller, HarnessUser
from meta_harness.server.bodies import json_of, paced
from meta_harness.server.parsing import PIECE_BYTES, parse_body
from meta_harness.server.streams import SSE, Emit, reporting, while_connected
from meta_harness.server.wire import Json, Refusal, encode

router = APIRouter(prefix="/v1/harnesses", tags=["harnesses"])


class NodeEvents(Hook):
    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def on_node_start(self, span: Span) -> None:
        self._emit("node", span.to_json())

    on_node_end = on_node_start


@router.get("")
async def list_harnesses(caller: HarnessUser) -> Json:
    """The served specs, with the schemas of their inputs and outputs."""
    return {"harnesses": [_described(harness) for harness in caller.gateway.harnesses.values()]}


@router.get("/{name}")
async def get_harness(caller: HarnessUser, name: str) -> Json:
    """One served spec."""
    return _described(served(caller, name))


@router.post("/{name}/call")
async def call(caller: HarnessUser, name: str, request: Request) -> Response:
    """Run it once. The body holds its inputs, and the reply is its TOOL_RESULT."""
    harness = served(caller, name)
    inputs = await _inputs(request)
    result = await while_connected(request.receive, paced(request, lambda: _run(harness, inputs)))
    return Response(result, media_type="application/json")


@router.post("/{name}/stream", response_class=Response, responses=SSE)
async def stream(caller: HarnessUser, name: str, request: Request) -> Response:
    """Run it once, as events: `node` at each start and end, `progress` from leaves, and last `result`."""
    harness = served(caller, name)
    inputs = await _inputs(request)
    # Bad inputs are refused now, while the response can still have a status.
    await trio.to_thread.run_sync(harness.prepare, inputs)

    async def work(emit: Emit) -> bytes:
        return await paced(request, lambda: _run(harness.observed_by(NodeEvents(emit)), inputs, emit))()

    return reporting(work)


@router.websocket("/{name}/frames")
async def frames(
    caller: HarnessUser, name: str, socket: WebSocket, ticks: TickMode = "auto", carry: bool = False
) -> None:
    """The spec as a tool, with one frame in each message."""
    harness = served(caller, name)
    await socket.accept()
    tool = create_bt_harness_tool(harness, ticks=ticks, carry=carry)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_take_in, caller, socket, tool)
            async for frame in tool.source:
                await socket.send_text(encode(frame).decode())
            nursery.cancel_scope.cancel()
        await socket.close()
    except* WebSocketDisconnect:
        pass
    finally:
        tool.sink.stop(abort=True)


async def _take_in(caller: Caller, socket: WebSocket, tool: Tool) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        line = message.get("bytes") or (message.get("text") or "").encode()
        if len(line) <= PIECE_BYTES:
            frame = from_line(line)
        else:
            frame = await trio.to_thread.run_sync(_large_frame, line)
        if frame.type not in URGENT:
            await tool.sink.room.opened()
        if not tool.sink.closed:
            tool.sink.admit(_metered(caller, frame))
    raise WebSocketDisconnect


def _large_frame(line: bytes) -> Frame:
    try:
        data = parse_body(line)
    except Refusal as refusal:
        return Malformed(refusal.message)
    if isinstance(data, dict) and data.get("type") in TYPES and (data.get("id") is None or is_id(data["id"])):
        return Frame(data["type"], line, data)
    return from_line(line)


def _metered(caller: Caller, frame: Frame) -> Frame:
    """Each call counts against the key's rate, as a request would."""
    try:
        if frame.type in ("TOOL_CALL", "TOOL_RESULT"):
            caller.key.spend(caller.database.clock())
    except Refusal as refusal:
        frame = Malformed(refusal.message, frame.unpack().get("id"))
        frame.error.code = "rate_limited"
        frame.error.retryable = True
    return frame


def served(caller: Caller, name: str) -> Harness:
    harnesses = caller.gateway.harnesses
    if name not in harnesses:
        raise Refusal(404, f"no harness {shorten(name)!r} is served; {suggest(name[:100], harnesses)}")
    return harnesses[name]


async def _inputs(request: Request) -> Json:
    async for _ in request.stream():  # Only after its end can a client be seen to leave.
        pass
    inputs = json_of(request)
    if not isinstance(inputs, dict):
        raise InputError(f"the body is a JSON object of the tree's inputs, not {type(inputs).__name__}")
    return inputs


async def _run(harness: Harness, inputs: Json, emit: Emit | None = None) -> bytes:
    on_event = (lambda content: emit("progress", {"content": content})) if emit else None
    result = await harness.prepare(inputs, on_event=on_event, offload=True).drive()
    return pack_answer(None, harness.spec.entry.name, result.outcome, result.outputs, result.error).line


def _described(harness: Harness) -> Json:
    tree = harness.spec.entry
    records = harness.library.models
    schemas = {"inputs": input_schema(tree, records), "outputs": output_schema(tree, records)}
    return {"name": tree.name, "spec": str(harness.spec)} | schemas


def add_to_openapi(document: Json, harness: Harness) -> None:
    """Gives the harness paths of its own, which carry its inputs and outputs."""
    about: Json = json.loads(
        json.dumps(_described(harness)).replace('"#/$defs/', '"#/components/schemas/record.')
    )
    for schema in (about["inputs"], about["outputs"]):
        document["components"]["schemas"] |= {f"record.{k}": v for k, v in schema.pop("$defs", {}).items()}
    fields = {"status": {"enum": list(STATUSES)}, "content": about["outputs"], "error": {"type": "object"}}
    result = {"type": "object", "properties": fields, "required": ["status", "content"]}

    def holding(schema: Json) -> Any:
        return {"content": {"application/json": {"schema": schema}}}

    for verb, reply in [("call", {"description": "The TOOL_RESULT"} | holding(result)), ("stream", SSE[200])]:
        general = document["paths"][f"{router.prefix}/{{name}}/{verb}"]["post"]
        own = {
            "operationId": f"{verb}_{about['name']}",
            "parameters": [],
            "requestBody": holding(about["inputs"]),
        }
        operation = general | own | {"responses": general["responses"] | {"200": reply}}
        document["paths"][f"{router.prefix}/{about['name']}/{verb}"] = {"post": operation}
