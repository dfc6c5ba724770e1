"""For testing your own specs, leaves and tools, with no network and no waiting."""

from bt_harness.testing.clock import MockClock
from bt_harness.testing.conformance import check_duplex, frame_schema
from bt_harness.testing.doubles import Double, Doubles
from bt_harness.testing.scripted import ScriptedModel

__all__ = ["Double", "Doubles", "MockClock", "ScriptedModel", "check_duplex", "frame_schema"]
