"""When two spellings of a name or a label are the same."""

import re
import unicodedata
from functools import lru_cache


def loosely(text: str) -> str:
    """Without what a reader overlooks: letter case, outer spaces, full width, how accents are stored."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """`Order ID`, `order-id` and `orderId` are one column."""
    return re.sub(r"[\W_]+", "", loosely(name))
