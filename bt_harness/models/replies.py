"""From completions to a usable reply, or to the error that says why there is none."""

from __future__ import annotations

from dataclasses import replace

from bt_harness.errors import ModelError
from bt_harness.models.answers import Shape, without_reasoning
from bt_harness.models.exchange import Completion, Reply, Request
from bt_harness.models.fetching import Fetch
from bt_harness.models.messages import Message, tool_call
from bt_harness.runtime.usage import Usage


async def read_answer(fetch: Fetch, request: Request, shape: Shape | None) -> Reply:
    """The reply to a request. One that does not fit `shape` goes back once, with the reason."""
    name = request.model
    total = Usage()
    cached = True
    problem = None
    for _ in ("the answer", "one repair"):
        fetched = await fetch(request)
        total.add(fetched.completion.tokens, fetched.usd)
        text = _whole_text(fetched.completion, name)
        cached = cached and fetched.cached
        if not text and not shape:
            raise ModelError(f"{name}: the reply is empty", code="bad_answer")
        try:
            value = shape.read(text) if shape else text
            return Reply(text, value, total.tokens, total.usd, name, cached)
        except ValueError as error:
            problem = error
        complaint = f"That reply cannot be used: {problem}. Send only the corrected JSON."
        repair = [
            {"role": "assistant", "content": text or "(nothing)"},
            {"role": "user", "content": complaint},
        ]
        request = replace(request, messages=request.messages + repair, on_text=None)
    raise ModelError(
        f"{name}: the reply {text[:200]!r} does not fit the schema, even after a repair: {problem}",
        code="bad_answer",
    )


async def read_tool_calls(fetch: Fetch, request: Request) -> Message:
    """The assistant's message, as it must be sent back with the results of its calls."""
    completion = (await fetch(request)).completion
    message: Message = {"role": "assistant", "content": _whole_text(completion, request.model)}
    if completion.tool_calls:
        calls = [tool_call(call.id, call.name, call.arguments) for call in completion.tool_calls]
        return message | {"tool_calls": calls, "echo": completion.echo}
    if not message["content"]:
        raise ModelError(f"{request.model}: the reply is empty", code="bad_answer")
    return message


def _whole_text(completion: Completion, name: str) -> str:
    text = without_reasoning(completion.text)
    if not completion.cut_off:
        return text
    message = f"{name}: the reply was cut off"
    if completion.output_tokens:
        message += f" at {completion.output_tokens:,} tokens"
    if text or completion.tool_calls:
        message += "; raise max_tokens"
    else:
        message += " while the model was still thinking; raise max_tokens, or lower reasoning"
    raise ModelError(message, code="cut_off", context={"text": text})
