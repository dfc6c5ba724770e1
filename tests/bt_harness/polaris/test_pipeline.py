from dataclasses import replace
from itertools import combinations

import pytest

from bt_harness import ConfigurationError, Harness, InputError, ModelError, Status, polaris, print_spec
from bt_harness.files import shipped
from bt_harness.models import Ceiling
from bt_harness.polaris import Settings, Strategies, polaris_spec
from tests.model_server import Says, http_error
from tests.polaris_cast import fragment, gate, sources, speaker

QUESTION = {"question": "Should we?"}
PERSONAS = ["Analyst", "Explorer", "Questioner"]
LAYERS = ["diverge", "inquire", "synthesize", "orchestrate"]


def payloads(debate, layer):
    return [message.payload for message in debate.messages if message.source_layer == layer]


def without(spec, names):
    def prune(node):
        return node.with_children(tuple(prune(child) for child in node.children if child.name not in names))

    return spec.with_root(prune(spec.entry.root))


def test_a_draft_that_passes_the_gate_is_delivered(cast):
    result = cast.harness().run(QUESTION)
    debate = result.outputs["debate"]
    assert result.outputs["answer"] == debate.answer == "draft 1"
    assert not debate.delivery.forced_delivery
    assert debate.delivery.verdict.error_delta == 0.1
    assert debate.tokens == result.usage.tokens == cast.tokens
    chain = [(m.source_layer, m.target_layer) for m in debate.messages if m.source_layer in LAYERS]
    assert chain == list(zip(LAYERS, [*LAYERS[1:], None], strict=True))


def test_each_layer_sees_the_question_and_only_the_layer_before(cast):
    cast.debate()
    marks = {"Inquisitor": "raw Analyst", "Synthesizer": "claim of Analyst", "Orchestrator": "draft 1"}
    for name, own in marks.items():
        text = cast.calls_of(name)[0].text
        assert "Should we?" in text
        assert [mark for mark in marks.values() if mark in text] == [own]


@pytest.mark.parametrize("gone", [c for n in (1, 2, 3) for c in combinations(LAYERS, n)], ids="+".join)
def test_layers_can_be_removed(cast, gone):
    result = cast.harness(without(polaris_spec(), gone)).run(QUESTION)
    if "diverge" in gone and "synthesize" in gone:
        assert "no layer wrote anything" in str(result.error)
        assert not cast.calls
    else:
        last = "draft" if "synthesize" not in gone else "claim of" if "inquire" not in gone else "raw"
        assert result.outputs["answer"].startswith(last)
        assert not result.outputs["debate"].delivery.forced_delivery


def test_one_layer_serves_in_any_tree(cast):
    cast.parts["Orchestrator"] = [gate(2, "too rude"), gate(8)]
    harness = cast.harness("""
tree review(letter: str) -> faults
  symbol debate: Debate
  sequence
    action convene("Is this polite?", given=[letter]) -> debate
    action orchestrate(debate, criteria=["polite"])
    set faults = debate.verdict.deficiencies
    check not debate.rerun
""")
    rude, kind = harness.run({"letter": "Pay now."}), harness.run({"letter": "Please pay."})
    assert (rude.status, rude.outputs["faults"], kind.status) == (
        Status.FAILURE,
        ["too rude"],
        Status.SUCCESS,
    )
    assert "Pay now." in cast.calls[0].prompt


def test_the_inquisitor_may_cite_only_agents_that_answered(cast):
    cast.parts["Questioner"] = http_error(500)
    cast.parts["Inquisitor"] = [{"fragments": [fragment("Questioner")]}, {"fragments": [fragment("Analyst")]}]
    [fragments] = payloads(cast.debate(), "inquire")
    assert sorted(sources(cast.calls_of("Inquisitor")[0])) == ["Analyst", "Explorer"]
    assert [kept.source_agent_id for kept in fragments.validated_fragments] == ["Analyst"]


def test_rejected_fragments_are_kept_and_go_no_further(cast):
    cast.parts["Inquisitor"] = {"fragments": [fragment("Analyst", 5), fragment("Explorer", 4, "pigs fly")]}
    [fragments] = payloads(cast.debate(), "inquire")
    rejected = [(f.source_agent_id, f.coherence_score) for f in fragments.rejected_fragments]
    assert rejected == [("Explorer", 0.4), ("Questioner", None)]
    prompt = cast.calls_of("Synthesizer")[0].prompt
    assert "claim of Analyst" in prompt
    assert "pigs fly" not in prompt


def test_temperature_rises_to_its_ceiling(cast):
    cast.parts["Orchestrator"] = gate(1)
    cast.debate(max_iterations=4, base_temperature=0.7, temperature_increment=0.2, temperature_ceiling=1.0)
    assert [call.body["temperature"] for call in cast.calls_of("Analyst")] == [0.7, 0.9, 1.0, 1.0]
    assert {call.body["temperature"] for call in cast.calls_of("Synthesizer")} == {0.4}


def test_deficiencies_accumulate_until_resolved(cast):
    cast.parts["Orchestrator"] = [
        gate(2, "No costs", "No dates"),
        gate(3, "no  costs.", "No owner"),
        gate(4, resolved=["No dates"]),
        gate(9),
    ]
    debate = cast.debate(max_iterations=5)
    prompts = [call.prompt for call in cast.calls_of("Analyst")]
    assert "- No costs\n- No dates\n- No owner\n\n" in prompts[2]
    assert "- No costs\n- No owner\n\n" in prompts[3]
    assert "Mend it (4)." in prompts[3]
    assert "draft 3" not in prompts[3]
    assert payloads(debate, "orchestrate")[2].resolved == ["No dates"]
    assert debate.delivery.total_iterations == 4


@pytest.mark.parametrize(("factor", "demand"), [(0, "Keep your"), (0.5, "Rethink"), (1, "Start again")])
def test_mutation_sets_how_far_agents_move(cast, factor, demand):
    cast.parts["Orchestrator"] = [gate(2), gate(9)]
    cast.debate(prompt_mutation_factor=factor)
    assert demand in cast.calls_of("Analyst")[1].prompt


def test_forced_delivery_gives_the_best_draft_with_its_real_verdict(cast):
    cast.parts["Orchestrator"] = [gate(2, "a"), gate(6, "b"), gate(3, "c")]
    delivery = cast.debate().delivery
    assert (delivery.final_output, delivery.forced_delivery_reason) == ("draft 2", "max_iterations")
    verdict = delivery.verdict
    assert (verdict.decision, verdict.error_delta, verdict.deficiencies) == ("rerun", 0.4, ["a", "b"])


@pytest.mark.parametrize("budget", [200, 900, 2200, 3000, 4500])
def test_the_budget_is_never_passed(cast, budget):
    cast.parts["Orchestrator"] = gate(1, "bad")
    result = cast.harness(token_budget=budget, max_iterations=50, max_tokens=150).run(QUESTION)
    assert cast.tokens <= budget
    if budget > 1000:
        assert result.outputs["debate"].delivery.forced_delivery_reason == "budget_exhausted"
        assert result.outputs["answer"].startswith("draft")
    elif cast.calls:
        delivery = result.outputs["debate"].delivery
        assert (delivery.forced_delivery_reason, delivery.source) == ("budget_exhausted", "arguments")
    else:
        assert (result.error.code, result.error.retryable) == ("budget_exhausted", False)


def test_a_round_that_cannot_be_paid_for_is_not_begun(cast):
    usage = {"prompt_tokens": 100, "completion_tokens": 1900}
    cast.parts = {"Orchestrator": gate(1), **dict.fromkeys(PERSONAS, Says("long", usage=usage))}
    delivery = cast.debate(token_budget=12_000).delivery
    assert (delivery.forced_delivery_reason, delivery.verdict.error_delta) == ("budget_exhausted", 0.9)
    assert len(cast.calls_of("Analyst")) == 1


def test_replies_of_unknown_cost_count_against_the_budget(cast):
    cast.parts = {"Orchestrator": gate(1), **dict.fromkeys(PERSONAS, Says("text", usage=None))}
    debate = cast.debate(token_budget=20_000, max_iterations=50, max_tokens=2000)
    assert (debate.tokens, debate.delivery.total_iterations) == (None, 2)
    assert 12_000 < debate.charged <= 20_000


def test_an_outer_budget_is_an_error_and_no_forced_delivery(cast):
    model = cast.model().limited(Ceiling(tokens=100))
    error = Harness(polaris_spec(), polaris.library, model).run(QUESTION).error
    assert (error.code, error.context["ceiling"]) == ("budget", "budget")


def test_too_few_survivors_force_delivery(cast):
    cast.parts = {"Orchestrator": gate(1), "Explorer": ["fine", Says("and so", finish="length")]}
    delivery = cast.debate(min_survivors=3).delivery
    assert (delivery.final_output, delivery.forced_delivery_reason) == ("draft 1", "insufficient_agents")
    assert "2 of 3 agents answered" in delivery.detail


def test_a_broken_gate_invents_no_verdict(cast):
    cast.parts["Orchestrator"] = "no JSON at all"
    delivery = cast.debate().delivery
    assert (delivery.final_output, delivery.verdict) == ("draft 1", None)
    assert delivery.forced_delivery_reason == "layer_failed"


def test_an_outage_with_no_draft_is_a_retryable_error(cast):
    cast.parts["Synthesizer"] = http_error(503, "overloaded")
    with pytest.raises(ModelError, match="overloaded") as caught:
        cast.debate()
    assert caught.value.retryable


def test_a_wrong_key_stops_the_debate(cast):
    cast.parts["Explorer"] = http_error(401)
    assert cast.harness().run(QUESTION).error.code == "unauthorized"
    assert not cast.calls_of("Inquisitor")


def test_strategies_can_be_replaced(cast):
    terse = polaris.Strategy(prompt=lambda brief: f"Q: {brief.question}", read=lambda text, _: text.upper())
    by_length = polaris.Strategy(read=lambda text, _: polaris.Assessment({"length": len(text) / 10}))
    cast.parts["Orchestrator"] = "12345678"
    strategies = replace(Strategies(), synthesize=terse, orchestrate=by_length)
    debate = polaris.concluded(cast.harness().run(QUESTION, [strategies]))
    assert cast.calls_of("Synthesizer")[0].prompt == "Q: Should we?"
    assert (debate.answer, debate.verdict.rubric) == ("DRAFT 1", {"length": 0.8})


def test_debates_in_one_run_share_nothing(cast):
    cast.parts["Synthesizer"] = lambda call: call.prompt.split()[1]
    spec = """
tree many(questions: list[str]) -> debates
  symbol answer: str
  symbol debate: Debate
  each question in questions (collect=debate) -> debates
    call polaris(question) -> answer, debate
"""
    result = cast.harness(spec + print_spec(polaris_spec())).run({"questions": ["one?", "two?", "three?"]})
    assert [debate.answer for debate in result.outputs["debates"]] == ["one?", "two?", "three?"]
    assert sum(debate.tokens for debate in result.outputs["debates"]) == cast.tokens


def test_personas_are_lines_and_more_agents_go_round_again(cast):
    cast.debate('''
tree t(question: str) -> debate
  symbol debate: Debate
  sequence
    action convene(question) -> debate
    action diverge(debate, agents=3, personas="""
      - Miser (0.1): Count every coin: all of them.
      analyst
    """)
''')
    sent = {speaker(call): (call.body["temperature"], call.messages[0]["content"]) for call in cast.calls}
    assert sent["Miser"] == (0.1, "You are the Miser. Count every coin: all of them.")
    assert sent["Miser 2"][0] == 0.1
    assert polaris.ROLES["analyst"].instructions in sent["analyst"][1]


def test_the_search_space_is_in_the_signatures():
    parameters = {p.name: p for p in polaris.library.signatures["diverge"].parameters}
    assert all(parameters[name].range for name in ["agents", "temperature", "increment", "ceiling"])
    assert all(parameters[name].template for name in ["prompt", "personas"])


@pytest.mark.parametrize("path", sorted(shipped("specs/polaris").glob("*.bt")), ids=lambda path: path.stem)
def test_shipped_specs_are_valid_and_canonical(path):
    assert print_spec(Harness(path, polaris.library).spec) == path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "setting",
    [{"max_iterations": 0}, {"token_budget": 0}, {"agent_timeout": 0}, {"base_temperature": float("nan")}],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ConfigurationError, match=next(iter(setting))):
        polaris_spec("pipeline", Settings(**setting))


def test_bad_input_is_named(cast):
    with pytest.raises(InputError, match="question is empty"):
        polaris.deliberate(" ", model=cast.model())
    with pytest.raises(InputError, match="did you mean 'Analyst'"):
        polaris.ensemble(["Analist"])
    unopened = cast.harness("tree t\n  symbol debate: Debate\n  action diverge(debate)\n").run()
    assert "convene" in str(unopened.error)
