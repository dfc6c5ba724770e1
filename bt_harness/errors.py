"""Every exception that the project raises.

HarnessError
├── SpecError            the text is not a valid spec
├── ConfigurationError   a library, model or option is set up wrongly
│   └── ResourceError    a leaf needs a resource that nothing supplies
├── InputError           inputs, cases or frames are not what was declared
├── NodeError            a node raised while running
│   └── NodeTimeout      a `timeout` node ran out of time
├── ModelError           a model gave no usable reply
├── ToolError            a duplex tool answered with an error, or went away
├── SessionError         a session is unknown, busy, waiting or cannot be saved
├── BudgetError          the next step would pass a budget
└── SearchError          an optimization cannot go on
"""

from typing import Any


class HarnessError(Exception):
    """`retryable` marks an outage: the same request may work later."""

    code = "error"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        retryable: bool = False,
        context: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.retryable = retryable
        self.context = context or {}

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": str(self),
            "retryable": self.retryable,
            "context": self.context,
        }


class SpecError(HarnessError):
    code = "invalid_spec"

    def __init__(self, message: str, line: int = 1, column: int = 1, file: str = "<spec>") -> None:
        super().__init__(message, context={"file": file, "line": line, "column": column})
        self.file, self.line, self.column = file, line, column

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class ConfigurationError(HarnessError):
    code = "configuration"


class ResourceError(ConfigurationError):
    code = "missing_resource"


class InputError(HarnessError):
    code = "invalid_input"


class NodeError(HarnessError):
    """`context` holds the file, line, tree and node; `__cause__` holds the leaf's own exception."""

    code = "leaf_error"


class NodeTimeout(NodeError):
    code = "timeout"


class ModelError(HarnessError):
    code = "model_error"


class ToolError(HarnessError):
    code = "tool_error"


class SessionError(HarnessError):
    code = "session_error"


class BudgetError(HarnessError):
    code = "budget"


class SearchError(HarnessError):
    code = "search_error"


SPOILED_REPLY_CODES = ("bad_answer", "cut_off", "refused")
"""A model answered, but unusably. That is no outage, and yet another sample may do."""

_FATAL_CODES = frozenset(
    {
        "call_cache",
        "missing_key",
        "no_credit",
        "replay_miss",
        "unauthorized",
        "unknown_model",
        "unknown_price",
    }
)


def is_fatal(error: BaseException) -> bool:
    """Whether an error ends the whole job: it says nothing about the spec, and no input or retry can help.

    Such are a spent budget, a request that a recording lacks, a bad key, an empty account and an unknown
    model. A spec's `try` does not catch them, and they are never a score. The refusal of a `Ceiling` with a
    name of its own is not fatal, since the code that named it handles it.
    """
    if not isinstance(error, HarnessError):
        return False
    if error.code == BudgetError.code:
        return bool(error.context.get("ceiling", "budget") == "budget")
    return error.code in _FATAL_CODES


def is_outage(error: BaseException) -> bool:
    """Whether trying again later may help."""
    return bool(getattr(error, "retryable", isinstance(error, ConnectionError | TimeoutError)))
