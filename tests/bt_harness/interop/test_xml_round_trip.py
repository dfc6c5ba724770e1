from contextlib import suppress
from xml.etree import ElementTree

import pytest

from bt_harness import Harness, HarnessError, InputError, Library, check_spec, parse_bt_spec
from bt_harness.interop.btcpp import export_xml, import_xml
from tests.bt_harness.interop.reference.trees import RandomTree
from tests.mutating import mutations


def document(body, rest=""):
    return f'<root BTCPP_format="4"><BehaviorTree ID="Main">{body}</BehaviorTree>{rest}</root>'


def version_3(body):
    go = '<BehaviorTree ID="Go"><SetBlackboard output_key="at" value="{to}"/></BehaviorTree>'
    return f'<root main_tree_to_execute="Main"><BehaviorTree ID="Main">{body}</BehaviorTree>{go}</root>'


def trees(xml):
    def shape(element):
        return element.tag, element.attrib, [shape(child) for child in element]

    return [shape(tree) for tree in ElementTree.fromstring(xml).iter("BehaviorTree")]


def there_and_back(xml, models=()):
    text = str(import_xml(xml, models).spec)
    assert str(parse_bt_spec(text)) == text
    return export_xml(text).xml


@pytest.mark.parametrize("with_models", [False, True])
def test_nav2_trees_come_back_the_same(data, with_models):
    models = data / "nav2" / "nav2_tree_nodes.xml"
    files = sorted(set(models.parent.glob("*.xml")) - {models})
    assert files
    for file in files:
        exported = there_and_back(file, [models] * with_models)
        assert trees(exported) == trees(file.read_text()), file.name
        assert trees(there_and_back(exported)) == trees(exported)


def test_random_trees_of_standard_nodes_come_back_the_same():
    for seed in range(40):
        xml = RandomTree(seed).document()
        assert trees(there_and_back(xml)) == trees(xml), seed


@pytest.mark.parametrize(
    "body",
    [
        '<Action ID="Go" name="a &quot;b&quot; # c" speed="0.30" id="007" on="True" empty=""/>',
        '<Action ID="not a tag" from="{in}" my-port="{a.b}" frozen="1" goal="{=}" root="{@x}"/>',
        '<Control ID="Sequence" name="" _description="two&#10;lines"><Condition ID="Ok"/></Control>',
        '<Sequence name="über uns"><Say text="a&#10;b &lt;&amp;&gt; \\ \'"/><Say text="{ x }"/></Sequence>',
        """<Script code='word := "it&apos;s"'/>""",
        '<Sequence><SubTree ID="Dock" to="{a}" _autoremap="true"/><Dock/></Sequence>',
        '<IfThenElse><SubTree ID="Delay" name="n"/><Go/></IfThenElse>',
        '<Sequence><Mix p="{x}"/><Mix p="3"/><SetBlackboard output_key="{x}" value="1e3"/></Sequence>',
    ],
)
def test_odd_spellings_come_back(body):
    assert trees(there_and_back(document(body))) == trees(document(body))


def test_an_edit_wins_over_the_spelling_that_was_kept():
    text = str(import_xml(document('<Go name="first" speed="0.30" turn="1.50" far="2.00"/>')).spec)
    edited = export_xml(text.replace("speed=0.3,", "speed=0.5,").replace(", far=2.0", "")).xml
    assert trees(edited)[0][2] == [("Go", {"name": "first", "speed": "0.5", "turn": "1.50"}, [])]


MODELS = """<TreeNodesModel>
  <Action ID="Plan">
    <input_port name="goal" type="Pose"/>
    <input_port name="tries" type="unsigned int" default="3">How often</input_port>
    <input_port name="avoid" type="std::vector&lt;double&gt;"/> <output_port name="path" type="Path"/>
  </Action>
  <Condition ID="Valid"><input_port name="path" type="Path"/></Condition>
  <Action ID="Unused"/>
</TreeNodesModel>"""


def test_models_give_kinds_types_and_inputs():
    body = """<Fallback>
      <Valid path="{old}"/> <Plan goal="{goal}" path="{old}" avoid="1;2"/> <Plan path="{new}"/>
    </Fallback>"""
    spec, notes = import_xml(document(body, MODELS))
    assert "tree Main(goal: any, old: any = null) -> old, new" in str(spec)
    assert "condition Valid(path=old)" in str(spec)
    assert "avoid=[1.0, 2.0]" in str(spec)
    assert notes == ["<xml>:3: not carried: in <TreeNodesModel>, descriptions of ports"]

    def models(xml):
        found = ElementTree.fromstring(xml).find("TreeNodesModel")
        return {model.get("ID"): (model.tag, [(p.tag, p.attrib) for p in model]) for model in found}

    assert models(export_xml(str(spec)).xml) == models(document(body, MODELS))


def test_a_library_describes_nodes_that_have_no_model():
    library = Library()

    @library.condition
    def At(room: str) -> bool: ...

    spec, notes = import_xml(document('<At room="101"/>'), library=library)
    assert ('condition At(room="101")' in str(spec), notes) == (True, [])
    check_spec(spec, library)


def test_comments_travel_both_ways():
    exported = there_and_back("<!-- top -->" + document("<!-- why -- and how --><AlwaysSuccess/>"))
    assert "<!-- top -->" in exported
    assert "<!-- why - - and how -->\n    <AlwaysSuccess/>" in exported


def test_files_that_only_their_parser_takes(tmp_path):
    clean = document('<ScriptCondition code="a &lt; 1 &amp;&amp; b"/>')
    file = tmp_path / "tree.xml"
    loose = document('<ScriptCondition code="a < 1 && b"/>')
    file.write_bytes(f'\ufeff\r\n<?xml version="1.0"?>\r\n{loose}'.encode())
    assert import_xml(file).spec == import_xml(clean).spec


def test_included_trees_are_copied_in(tmp_path):
    other = (
        '<root><include path="../main.xml"/><BehaviorTree ID="Go to"><AlwaysSuccess/></BehaviorTree></root>'
    )
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "go.xml").write_text(other)
    (tmp_path / "main.xml").write_text(document('<SubTree ID="Go to"/>', '<include path="parts/go.xml"/>'))
    assert [tree[1]["ID"] for tree in trees(there_and_back(tmp_path / "main.xml"))] == ["Main", "Go to"]


def test_a_subtree_comes_from_another_file_or_else_is_extern(tmp_path):
    main, other = tmp_path / "main.xml", tmp_path / "go.xml"
    main.write_text(document('<SubTree ID="Go" at="{place}"/>'))
    other.write_text(document('<Script code="at := 3"/>').replace("Main", "Go"))
    assert Harness(import_xml([main, other, main]).spec).run().outputs == {"place": 3}

    spec, notes = import_xml(main)
    assert "extern action Go(inout at" in str(spec)
    assert "no tree 'Go', so it is `extern`" in notes[0]
    assert "TreeNodesModel" not in export_xml(str(spec)).xml
    assert "did you mean 'Main'" in import_xml(document('<SubTree ID="Mian"/>')).notes[0]

    main.write_text(
        document('<SubTree ID="Go" at="{place}"/>', '<include ros_pkg="nav" path="trees/go.xml"/>')
    )
    assert len(import_xml([main, other]).spec.trees) == 2


@pytest.mark.parametrize("attributes", ['a="{b}"', 'x_y="{x.y}"', 'x_y="1" model="SubTree" BTCPP_format="3"'])
@pytest.mark.parametrize("entry", ["x.y", "x_y"])
def test_a_trees_own_attributes_rename_no_entry(attributes, entry):
    xml = document(f'<Go p="{{a}}" q="{{{entry}}}"/>').replace('ID="Main"', f'ID="Main" {attributes}')
    assert trees(there_and_back(xml)) == trees(xml)


@pytest.mark.parametrize(
    "tree", ["", '<BehaviorTree ID="Go"><Move to="{to}" speed="{speed}"/></BehaviorTree>']
)
def test_the_model_of_a_subtree_comes_back(tree):
    model = """<SubTree ID="Go" editable="true">
      <input_port name="to" type="Pose"/> <input_port name="speed" default="0.50"/>
    </SubTree>"""
    body = '<Sequence><SubTree ID="Go" to="{a}"/><SubTree ID="Go" to="{b}" speed="0.50"/></Sequence>'
    xml = document(body, f"{tree}<TreeNodesModel>{model}</TreeNodesModel>")
    exported = there_and_back(xml)
    assert trees(exported) == trees(xml)
    kept = ElementTree.fromstring(exported).find("TreeNodesModel/SubTree")
    assert [(e.tag, e.attrib) for e in kept.iter()] == [
        (e.tag, e.attrib) for e in ElementTree.fromstring(model).iter()
    ]


@pytest.mark.parametrize(
    "call",
    [
        '<SubTree ID="Go" to="to" at="at"/>',
        '<Go to="to" at="at"/>',
        '<SubTree ID="Go" __shared_blackboard="true" to="ignored"/>',
        '<SubTreePlus ID="Go" to="{to}" __autoremap="1"/>',
    ],
)
def test_a_version_3_file_is_converted(call):
    spec, notes = import_xml(version_3(f'<Parallel success_threshold="1">{call}</Parallel>'))
    assert Harness(spec).run({"to": "dock"}).outputs == {"at": "dock"}
    assert "read as version 3" in notes[0]


def test_what_is_left_out_is_named():
    xml = document("<Say>hello</Say>", "<Layout/>").replace("<root", '<root project="x"')
    notes = "\n".join(import_xml(xml).notes)
    for named in ("attribute 'project'", "the text inside <Say>", "<Layout>", "no model describes Say"):
        assert named in notes


def doubling(levels):
    call = '<SubTree ID="T{0}"/>'
    parts = [
        f'<BehaviorTree ID="T{n}"><Sequence>{call.format(n + 1) * 2}</Sequence></BehaviorTree>'
        for n in range(levels)
    ]
    return document(call.format(0), "".join(parts) + f'<BehaviorTree ID="T{levels}"><Go/></BehaviorTree>')


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<!DOCTYPE r [<!ENTITY a "aaaa">]><root>&a;</root>', "a DOCTYPE is not allowed"),
        ("<root>\n<BehaviorTree>\n</root>", "<xml>:3: this is not well-formed XML: mismatched tag"),
        ("<html/>", "starts with <root>"),
        ("tree.xml", "pass a Path"),
        ("<root/>", "no <BehaviorTree>"),
        (document("<Go/>").replace('"4"', '"3"'), "format 3"),
        (document("<Go/><Go/>"), "one root node, not 2"),
        (document("<Action/>"), "needs an ID"),
        (version_3('<SubTree ID="Go" speed="0.5"/>'), "does not say which"),
        (version_3('<SubTree ID="Go" to="dock" _skipIf="done"/>'), "does not say which"),
        (document('<SubTree ID="Main"/>'), "contains itself"),
        (document("<Switch2><Go/></Switch2>"), "Switch2 takes 3 child"),
        (document("<Sequence/>"), "at least 1 child"),
        (document('<Repeat num_cycle="2"><Go/></Repeat>'), "did you mean 'num_cycles'"),
        (document('<Repeat num_cycles="many"><Go/></Repeat>'), 'must be int, not "many"'),
        (document("<Repeat><Go/></Repeat>"), "needs the argument `num_cycles"),
        (document('<Script code="a := (1"/>'), "is not valid"),
        (document(f'<Script code="a := {"-" * 5000}1"/>'), "nest at most"),
        (document('<Go a="{x.y}" b="{x_y}"/>'), "would both be 'x_y'"),
        (document("<Go/>", '<include ros_pkg="nav" path="a.xml"/>'), "ros_pkg"),
        (document("<Inverter>" * 5000 + "<Go/>" + "</Inverter>" * 5000), "120 levels deep"),
        (doubling(30), "over the limit"),
        (doubling(500), "120 levels deep"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_xml_is_refused_with_its_cause(xml, message):
    with pytest.raises(HarnessError, match=message):
        import_xml(xml)


def test_remappings_that_multiply_are_refused():
    entries = "".join(f'<A p="{{e{n}}}"/>' for n in range(150))
    calls = '<SubTree ID="T" _autoremap="true"/>' * 150
    inner = f'<BehaviorTree ID="T"><Sequence>{entries}</Sequence></BehaviorTree>'
    with pytest.raises(InputError, match="remap at most 20,000"):
        import_xml(document(f"<Sequence>{calls}</Sequence>", inner))


def test_damaged_xml_is_refused_or_comes_back_well_formed():
    model = '<Action ID="Go"><inout_port name="to" type="int" default="{z}"/></Action>'
    sample = document('<Go _skipIf="n > 1"/>', f"<TreeNodesModel>{model}</TreeNodesModel>")
    odd_port = sample.replace('name="to"', 'name="t>o"')
    for xml in [odd_port, *mutations([sample, RandomTree(1).document()], 300)]:
        with suppress(HarnessError):
            assert trees(there_and_back(xml))


def test_export_names_every_node_that_it_cannot_carry():
    spec = """
tree t(words: list[str], n: int)
  sequence
    each word in words
      check word != ""
    check n % 2 == 0
    condition mentions(words[0], "a")
    condition mentions("{n}", "a")
"""
    with pytest.raises(InputError) as refused:
        export_xml(spec)
    for named in ("4:5: BehaviorTree.CPP has no node like `each`", "`n % 2`", "`words[0]`", '"{n}"'):
        assert named in str(refused.value)


def test_export_names_what_will_act_otherwise():
    spec = 'tree t(n: int = 1, word: str = null)\n  check word == "a" (frozen=true)'
    notes = "\n".join(export_xml(spec).notes)
    for named in ("the host must set 'n'", "if 'word' is still null", "not carried: frozen"):
        assert named in notes
