"""Metering and tracing the model calls that leaves and evaluators make through other frameworks."""

import logging
import sys
from importlib import import_module

_UNWATCHED = {"dspy": "dspy_calls", "langchain_core": "langchain_calls"}
"""Each framework, and the module here that listens to it."""


def watch_frameworks() -> None:
    """Start listening to each framework that the program has imported. It imports no others."""
    for framework, listener in list(_UNWATCHED.items()):
        if framework in sys.modules:
            try:
                import_module(f"{__name__}.{listener}")
            except ImportError as error:
                message = "calls through %s are not metered, since its version is too old: %s"
                logging.getLogger("bt_harness").warning(message, framework, error)
            _UNWATCHED.pop(framework, None)
