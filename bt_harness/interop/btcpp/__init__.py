"""BehaviorTree.CPP v4 XML, both ways."""

from bt_harness.interop.btcpp.exporter import Exported, export_xml
from bt_harness.interop.btcpp.importer import Imported, import_xml

__all__ = ["Exported", "Imported", "export_xml", "import_xml"]
