"""Sets of cases as ints: bit i stands for case i."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator


def mask_of(flags: Iterable[object]) -> int:
    return int("".join(["1" if flag else "0" for flag in flags])[::-1] or "0", 2)


def flags_of(mask: int, count: int) -> list[bool]:
    return [digit == "1" for digit in f"{mask:0{count}b}"[::-1]]


def members(mask: int) -> Iterator[int]:
    digits = f"{mask:b}"[::-1]
    index = digits.find("1")
    while index >= 0:
        yield index
        index = digits.find("1", index + 1)


def any_member(mask: int, rng: random.Random) -> int:
    """The last member before a random place: not uniform, but much quicker than listing them."""
    place = int(rng.random() * (mask.bit_length() + 8))
    earlier = mask & ((2 << place) - 1)
    return (earlier or mask).bit_length() - 1
