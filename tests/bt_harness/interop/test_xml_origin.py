import pickle

import cloudpickle
import pytest

from bt_harness import Harness, Library, origin_of, parse_bt_spec
from bt_harness.interop.btcpp import import_xml
from bt_harness.spec import parse_node

XML = '<root BTCPP_format="4"><BehaviorTree ID="T"><Say text="{text}"/></BehaviorTree></root>'


@pytest.fixture
def library():
    library = Library()

    @library.action
    def Say(text: str) -> None: ...

    @library.action
    def Wave() -> None: ...

    return library


def test_the_text_of_an_imported_spec_tells_its_origin(library):
    text = str(import_xml(XML, library=library).spec)
    assert "XML" in origin_of(Harness(text, library)).name
    assert origin_of(parse_bt_spec(text.replace('# xml: BTCPP_format="4"', "")), library) is None


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ('sequence\n  check text == "hi"\n  action Wave()', ""),
        ("check len(text) > 3", "scripts have no form for `len(text)`"),
        ('condition mentions(text, "hi")', "no node named mentions"),
        ("retry(times=2)\n  action Wave()", "act otherwise"),
        ("try\n  action Wave()\n  action Wave()", "no node like `try`"),
    ],
)
def test_an_edit_that_xml_cannot_express_meets_an_objection(library, node, reason):
    base = import_xml(XML, library=library).spec
    origin = pickle.loads(cloudpickle.dumps(origin_of(base, library)))
    objection = origin.objection(base.with_root(parse_node(node)))
    assert reason in objection
    assert bool(objection) == bool(reason)
