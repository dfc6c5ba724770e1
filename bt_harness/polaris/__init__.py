"""POLARIS as leaves: a pipeline of four layers, a flat panel, and a Sentinel that watches both."""

from bt_harness.polaris.account import Vote
from bt_harness.polaris.agents import ROLES, Agent, Role, Task, ensemble
from bt_harness.polaris.bias import Observation, find_biases
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.memory import Memory
from bt_harness.polaris.messages import (
    HALT_REASONS,
    Consensus,
    Delivery,
    Draft,
    Fragment,
    LayerMessage,
    Opinion,
    SentinelReport,
    Verdict,
)
from bt_harness.polaris.presets import PRESETS, Preset
from bt_harness.polaris.running import Settings, add_polaris, concluded, deliberate, library, polaris_spec
from bt_harness.polaris.strategies import Assessment, Brief, Strategies, Strategy
from bt_harness.polaris.transcripts import compare, load, replay, save

__all__ = [
    "HALT_REASONS",
    "PRESETS",
    "ROLES",
    "Agent",
    "Assessment",
    "Brief",
    "Consensus",
    "Debate",
    "Delivery",
    "Draft",
    "Fragment",
    "LayerMessage",
    "Memory",
    "Observation",
    "Opinion",
    "Preset",
    "Role",
    "SentinelReport",
    "Settings",
    "Strategies",
    "Strategy",
    "Task",
    "Verdict",
    "Vote",
    "add_polaris",
    "compare",
    "concluded",
    "deliberate",
    "ensemble",
    "find_biases",
    "library",
    "load",
    "polaris_spec",
    "replay",
    "save",
]
