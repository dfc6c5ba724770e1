"""Running a checked spec.

`state.py` explains the protocol that nodes follow. The modules stand in six layers, and each imports only
from its own and those before it. `pyproject.toml` has the exact order, which `lint-imports` holds.

1. Basics, which know nothing of trees: `usage`, `loops`, `affinity`, `async_calls`, `resources`,
   `validation`, `values`, `blackboard`, `sandbox_process`.
2. What a run reports: `span`, `drawing`, `trace`, `result`, `hooks`, `behaviours`.
3. A run's state, and ways to wait: `state`, `jobs`, `sandbox`, `ticker`, `ports`, `drivers`.
4. Leaves: `annotations`, `registry`, `sites`, `context`, `behaviour_leaves`, `leaf_calls`, `written`.
5. Nodes to steps: `fusion`, `operands`, `recovery`, `controls`, `observing`, `compiler`, `program`.
6. Runs: `run`, `log`, `py_trees_tree`.
"""

from bt_harness.runtime.annotations import Res, Template
from bt_harness.runtime.context import NodeContext
from bt_harness.runtime.hooks import Hook, Middleware
from bt_harness.runtime.ports import Port
from bt_harness.runtime.program import Recording
from bt_harness.runtime.registry import Registry
from bt_harness.runtime.result import Result
from bt_harness.runtime.run import Run
from bt_harness.runtime.span import Span
from bt_harness.runtime.ticker import Child, Ticker
from bt_harness.runtime.trace import Trace
from bt_harness.runtime.usage import Metered, ModelCall, Usage
from bt_harness.runtime.written import call_function

__all__ = [
    "Child",
    "Hook",
    "Metered",
    "Middleware",
    "ModelCall",
    "NodeContext",
    "Port",
    "Recording",
    "Registry",
    "Res",
    "Result",
    "Run",
    "Span",
    "Template",
    "Ticker",
    "Trace",
    "Usage",
    "call_function",
]
