"""Packages that add to a library. Installing one changes nothing until it is named."""

from bt_harness.plugins.active import Plugins
from bt_harness.plugins.plugin import Plugin, PluginError

__all__ = ["Plugin", "PluginError", "Plugins"]
