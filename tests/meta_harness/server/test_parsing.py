"""A large body is parsed in pieces. Here the pieces are tiny, so that every kind of cut is made."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness.protocol.frames import parse
from meta_harness.server import parsing
from meta_harness.server.wire import Refusal

TEXTS = st.text('a\\",:[]{} é\n', max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXTS, inner, max_size=5),
    max_leaves=15,
)
SLIPS = st.tuples(st.floats(0, 1), st.integers(0, 1), st.sampled_from(["", *'\\",:[]{} 1']))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES, st.sampled_from([None, 0, 7]), st.integers(1, 9), st.none() | SLIPS)
def test_pieces_give_what_the_whole_gives_and_refuse_what_it_refuses(value, indent, piece_bytes, slip):
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    if slip:
        place = int(slip[0] * len(text))
        text = text[:place] + slip[2] + text[place + slip[1] :]
    with patch.object(parsing, "PIECE_BYTES", piece_bytes):
        try:
            wanted = parse(text.encode())
        except ValueError:
            with pytest.raises(Refusal):
                parsing.parse_body(text.encode())
        else:
            assert json.dumps(parsing.parse_body(text.encode())) == json.dumps(wanted)
