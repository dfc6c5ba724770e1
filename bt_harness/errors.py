"""The exceptions that callers may catch.

Whatever the project refuses or reports is a `HarnessError`:

```text
HarnessError
├── SpecError            the text is not a valid spec
├── ConfigurationError   a library, model or option is set up wrongly
│   ├── ResourceError    a leaf needs a resource that nothing supplies
│   └── PluginError      a plugin is missing, or failed
├── InputError           inputs, cases, frames or files are not what they should be
│   └── StoreError       a run directory cannot be used
├── NodeError            a node raised while running
│   └── NodeTimeout      a `timeout` node ran out of time
├── ModelError           a model gave no usable reply
├── ToolError            a tool or program answered with an error, or went away
├── SessionError         a session is unknown, busy, waiting or cannot be saved
├── BudgetError          the next step would pass a budget
└── SearchError          a search cannot go on
```

`PluginError` and `StoreError` are defined beside the code that raises them. The server and its command line
have a private subclass each, which becomes a response or a message.

These are not in the tree:

- Python's own exceptions for a wrong call, such as the `TypeError` for a missing argument, the `KeyError`
  for an objective that `Objectives` lacks, or pydantic's `ValidationError` for a record made with a bad
  field.
- The `AssertionError` of `check_duplex`, which is meant for test runners.
- The `RuntimeError` for ticking a py_trees node of a run by hand, other than `run.root`.
- What a function of yours raises outside a run, such as `make_tool`. A leaf's exception does become a
  `NodeError`, and those of a hook and of `on_progress` are logged.
"""

from typing import Any


class HarnessError(Exception):
    """The base of the project's exceptions. A leaf may raise one to choose its error's code.

    Args:
        message: What went wrong, for a person.
        code: What went wrong, for a program. By default that of the class, which here is `error`.
        retryable: Whether it is an outage, so that the same request may work later.
        context: Details, as JSON data.

    Attributes:
        message: The message, without any place in front of it.
        code: A short name that stays the same from release to release.
        retryable: Whether trying again later may help.
        context: The details, or an empty dict.
    """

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
        """The error as frames carry it: `code`, `message`, `retryable` and `context`."""
        return {
            "code": self.code,
            "message": str(self),
            "retryable": self.retryable,
            "context": self.context,
        }


class SpecError(HarnessError):
    """A text is not a valid spec, or does not fit its library. The code is `invalid_spec`.

    It prints as `file:line:column: message`, and keeps each of its arguments as an attribute.

    Args:
        message: What is wrong.
        line: The line, from 1.
        column: The column, from 1.
        file: The name of the spec's file.
    """

    code = "invalid_spec"

    def __init__(self, message: str, line: int = 1, column: int = 1, file: str = "<spec>") -> None:
        super().__init__(message, context={"file": file, "line": line, "column": column})
        self.file, self.line, self.column = file, line, column

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class ConfigurationError(HarnessError):
    """A library, model or option is set up wrongly.

    The code is `configuration`, or one that names the cause, such as `missing_key` or `unknown_price`.
    """

    code = "configuration"


class ResourceError(ConfigurationError):
    """A leaf needs a resource, such as a model, that nothing supplies. The code is `missing_resource`."""

    code = "missing_resource"


class InputError(HarnessError):
    """Inputs, cases or frames do not fit what was declared, or a file cannot be read or written.

    The code is `invalid_input`.
    """

    code = "invalid_input"


class NodeError(HarnessError):
    """A node raised while running.

    The code is `leaf_error`, `expression_error`, `unset_symbol` or `invalid_value`, or that of the
    `HarnessError` which the leaf raised. `context` holds the file, line, tree and node, and `__cause__` the
    leaf's own exception.
    """

    code = "leaf_error"


class NodeTimeout(NodeError):
    """A `timeout` node ran out of time. The code is `timeout`."""

    code = "timeout"


class ModelError(HarnessError):
    """A model gave no usable reply.

    | Code | Cause |
    |---|---|
    | `outage`, `timeout`, `queue_full` | The server is down, slow or busy. These are `retryable`. |
    | `unauthorized`, `no_credit`, `unknown_model` | A bad key, an empty account, or no such model. |
    | `bad_request` | The server refused the request for another reason. |
    | `cut_off`, `bad_answer`, `refused` | The reply reached its limit, did not fit, or declined to answer. |
    | `adapter`, `replay_miss` | An adapter raised, or a recording lacks the request. |
    """

    code = "model_error"


class ToolError(HarnessError):
    """A duplex tool, an MCP server or a program answered with an error, or went away.

    The code is the tool's own, or one that names the cause, such as `closed`, and by default `tool_error`.
    """

    code = "tool_error"


class SessionError(HarnessError):
    """A session cannot do what was asked.

    The code is `unknown_session`, `session_exists`, `unknown_agent`, `unknown_checkpoint`, `waiting`,
    `not_waiting`, `unsavable`, `unreadable`, `store`, or `busy`, which is `retryable`.
    """

    code = "session_error"


class BudgetError(HarnessError):
    """The next step would pass a `Budget` or a `Ceiling`. The code is `budget`."""

    code = "budget"


class SearchError(HarnessError):
    """A search or a measurement cannot go on, as when every case fails. The code is `search_error`."""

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
    """Whether `error` ends the whole job: it says nothing about the spec, and no input or retry can help.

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
    """Whether trying again may help: `error` is `retryable`, or a `ConnectionError` or `TimeoutError`."""
    return bool(getattr(error, "retryable", isinstance(error, ConnectionError | TimeoutError)))
