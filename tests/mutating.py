"""Seeded damage to sample files, for tests of readers."""

import random
import re

_ODD = [*"\"',;|\t\n\r\x00\\{}[]<>&@=-.:()", "", " ", "\ufeff", "é", "²", "٣", "_", "e", "0", "-1", "1e999"]
_ODD += ["9" * 400, "null", "true", "NaN", "not", "\\ud800", "&#0;", "&#10;", "{=}", "{@}", ":=", "<!--"]


def mutations(samples, count, seed=0):
    """Pieces of a sample are dropped, repeated, or replaced by odd text or by pieces of any sample."""
    chance = random.Random(seed)
    texts = [re.findall(r"\w+|.", sample, re.DOTALL) for sample in samples if isinstance(sample, str)]
    for _ in range(count):
        pieces = list(chance.choice(texts))
        for _ in range(chance.choice([1, 1, 2, 5])):
            at, other = chance.randrange(len(pieces) + 1), chance.choice(texts)
            start = chance.randrange(len(other))
            borrowed = other[start : start + chance.choice([1, 1, 6])]
            pieces[at : at + chance.choice([0, 1, 1, 3])] = chance.choice([[chance.choice(_ODD)], borrowed])
        yield "".join(pieces)
