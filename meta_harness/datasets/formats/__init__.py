"""One reader for each format of a table. Each yields rows of named cells, with their line numbers."""

from typing import Any

Row = dict[str, Any]
NumberedRow = tuple[int, Row]
