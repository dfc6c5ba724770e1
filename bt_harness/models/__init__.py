"""One model layer for leaves and proposers. Importing it loads no SDK and no event loop."""

from bt_harness.models.ceiling import Ceiling
from bt_harness.models.exchange import Adapter, Completion, Reasoning, Reply, Request, ToolCall
from bt_harness.models.limiter import RateLimit
from bt_harness.models.messages import Message
from bt_harness.models.model import DEFAULT_MODEL, Model, blocking
from bt_harness.models.prices import Price
from bt_harness.models.providers import PROVIDERS
from bt_harness.models.scope import ModelScope, current_usage, report_usage

__all__ = [
    "DEFAULT_MODEL",
    "PROVIDERS",
    "Adapter",
    "Ceiling",
    "Completion",
    "Message",
    "Model",
    "ModelScope",
    "Price",
    "RateLimit",
    "Reasoning",
    "Reply",
    "Request",
    "ToolCall",
    "blocking",
    "current_usage",
    "report_usage",
]
