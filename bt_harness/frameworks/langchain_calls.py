"""Importing this makes LangChain, and so LangGraph, report each model call of a run."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from bt_harness.frameworks.reporting import call_note, current_notes, is_metered, report_call
from bt_harness.spec.operations import as_json


class _Listener(BaseCallbackHandler):
    raise_error = True
    """A spent budget must stop the agent."""
    run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self._started: dict[UUID, tuple[dict[str, Any], str]] = {}
        """The metadata and the last message of each call that is under way."""

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        texts = [str(message.text) for message in messages[0][-1:]]
        self.on_llm_start(serialized, texts, run_id=run_id, **details)

    def on_llm_start(self, serialized: Any, prompts: list[str], *, run_id: UUID, **details: Any) -> None:
        if is_metered():
            self._started[run_id] = details.get("metadata") or {}, "\n".join(prompts)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._started.pop(run_id, None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        if run_id not in self._started:
            return
        metadata, asked = self._started.pop(run_id)
        model = str(metadata.get("ls_model_name") or "model")
        first = next((each for choices in response.generations for each in choices), None)
        message = getattr(first, "message", None)
        if (notes := current_notes()) is not None:
            tools = [
                f"{call['name']}({as_json(call['args'])})" for call in getattr(message, "tool_calls", ())
            ]
            answered = " ".join(filter(None, [first.text if first else "", *tools]))
            notes.append(call_note(metadata.get("langgraph_node", model), asked, answered))
        # Chat models put the usage on the message, and text models on the response.
        usage = getattr(message, "usage_metadata", None) or {}
        older = (response.llm_output or {}).get("token_usage") or {}
        report_call(
            model,
            usage.get("input_tokens", older.get("prompt_tokens")),
            usage.get("output_tokens", older.get("completion_tokens")),
            # This is how LangChain marks a reply from its cache.
            cached=usage.get("total_cost") == 0,
        )


register_configure_hook(ContextVar("bt_harness", default=_Listener()), inheritable=True)  # noqa: B039
