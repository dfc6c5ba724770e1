"""Whatever fails, is cut off or is rejected in the pipeline shows in its result."""

import chess
import pytest
import trio
import trio.testing

from bt_harness import ConfigurationError, Harness, Model, polaris
from bt_harness.models import RateLimit
from bt_harness.polaris import Assessment, Strategies, Strategy, deliberate
from bt_harness.sessions import Sessions
from tests.model_server import HANG, Says, http_error
from tests.polaris_cast import fragment, gate, opinion, sources

QUESTION = {"question": "Should we?"}
PERSONAS = ["Analyst", "Explorer", "Questioner"]
ARGUMENTS = "\n\n".join(f"{name}: raw {name}{name}" for name in PERSONAS)


def rates_all(rating):
    return lambda call: {"fragments": [fragment(source, rating) for source in sorted(sources(call))]}


def test_a_debate_that_went_well_has_no_caveats(cast):
    debate = cast.debate("council")
    assert (debate.outcome, debate.caveats, debate.findings) == ("Delivered in round 1.", [], [])
    assert [vote.side for vote in debate.votes] == ["for"] * 5


def test_a_high_score_does_not_outvote_its_own_reason(cast):
    cast.parts = {
        "Libertarian": "Ban it outright.",
        "Libertarian votes": opinion(9, reasoning="A ban is essential.", stance="disagrees"),
        "Privacy Advocate votes": opinion(8, reasoning="Rules are only a start.", stance="partly"),
        "Regulator votes": opinion(2, stance="agrees"),
    }
    debate = cast.debate("council")
    assert [vote.side for vote in debate.votes] == ["against", "in part", "for", "for", "against"]
    assert debate.votes[2].reasoning == "Utilitarian has reasons"
    assert (debate.consensus.support, debate.consensus.reached) == (0.4, False)
    assert debate.caveats == ["No consensus: 2 of 5 agents back the answer."]
    assert "Your own position: Ban it outright." in cast.calls_of("Libertarian")[1].prompt


def test_the_sentinel_cannot_turn_a_vote_against_into_one_for(cast):
    cast.parts["Regulator votes"] = opinion(3)
    with cast.harness("council").session() as session:
        *_, debate = (session.run({"question": f"Q{n}"}).outputs["debate"] for n in range(12))
    assert "Sentinel, after poll: Regulator scores -0.40 against its peers" in debate.findings[-1]
    assert [voice.agent_id for voice in debate.consensus.dissent] == ["Regulator"]


def test_a_round_whose_claims_are_all_rejected_is_run_again(cast):
    cast.parts["Inquisitor"] = [rates_all(1), rates_all(9)]
    debate = cast.debate()
    assert (debate.answer, debate.outcome) == ("draft 1", "Delivered in round 2.")
    assert debate.caveats == ["Round 1: the Inquisitor rejected every claim."]
    assert "Every claim of the last round was rejected." in cast.calls_of("Analyst")[1].prompt


def test_the_rerun_ends_in_a_spec_that_has_no_gate(cast):
    cast.parts["Inquisitor"] = [rates_all(1), rates_all(9)]
    lines = str(polaris.polaris_spec()).splitlines(keepends=True)
    debate = cast.debate("".join(line for line in lines if "action orchestrate" not in line))
    assert (debate.answer, len(cast.calls_of("Analyst"))) == ("draft 1", 2)


def test_when_every_round_is_rejected_nothing_is_written_or_voted_on(cast):
    cast.parts["Inquisitor"] = rates_all(1)
    debate = cast.debate("council", max_iterations=2)
    assert debate.outcome == "Forced delivery (all_rejected): the Inquisitor rejected every claim in round 2"
    assert debate.answer.startswith("Libertarian (rejected): claim of Libertarian")
    assert (cast.calls_of("Synthesizer"), debate.votes) == ([], [])


def test_a_voice_that_the_inquisitor_drops_is_named(cast):
    cast.parts["Inquisitor"] = {"fragments": [fragment("Analyst"), fragment("Explorer", 1)]}
    assert cast.debate().caveats == [
        "Round 1: the Inquisitor rejected 2 of 3 claims, and kept nothing from Explorer, Questioner."
    ]


def test_a_draft_that_was_cut_off_is_delivered_as_such(cast):
    cast.parts["Synthesizer"] = Says("<think>Hm.</think>Regulate it, and publ", finish="length")
    debate = cast.debate()
    assert debate.answer == "Regulate it, and […]"
    assert (debate.delivery.forced_delivery_reason, debate.delivery.cut_off) == ("layer_failed", True)


def test_a_whole_draft_goes_before_a_later_one_that_was_cut_off(cast):
    cast.parts = {"Orchestrator": gate(2), "Synthesizer": ["Whole.", Says("Better, but cu", finish="length")]}
    delivery = cast.debate().delivery
    assert (delivery.final_output, delivery.cut_off, delivery.forced_delivery) == ("Whole.", False, True)


def test_a_text_that_the_server_closed_at_its_length_limit_is_marked(cast):
    def rambles(call):
        return opinion(
            reasoning=("regulation " * 200)[: call.schema["properties"]["reasoning"]["maxLength"]]
        )(call)

    cast.parts["Regulator votes"] = rambles
    debate = cast.debate("council", max_tokens=400)
    assert debate.votes[-1].reasoning.endswith(" regulation […]")
    assert debate.caveats == ["Text by Regulator reached its length limit, and ends in […]."]


def debate_with_slow(slow, **options):
    async def adapter(request):
        if request.prompt.startswith(f"You are the {slow}."):
            await trio.sleep_forever()
        return "So." if request.schema is None else "no JSON"

    model = Model("slow", create_adapter=lambda config: adapter, **options)
    spec = polaris.polaris_spec("pipeline", polaris.Settings(agent_timeout=0.5))
    return polaris.concluded(Harness(spec, polaris.library, model).run(QUESTION))


def test_a_slow_agent_is_left_behind():
    spent = debate_with_slow("Explorer").messages[1].metadata
    assert spent.source_agent_ids == ["Analyst", "Questioner"]
    assert [(failure.agent_id, failure.code) for failure in spent.failures] == [("Explorer", "timeout")]


def test_a_layer_that_times_out_in_round_one_leaves_the_arguments():
    debate = debate_with_slow("Inquisitor")
    assert debate.answer == "Analyst: So.\n\nExplorer: So.\n\nQuestioner: So."
    assert debate.outcome.startswith("Forced delivery (layer_failed): inquire: Inquisitor:")
    assert debate.caveats[0] == "Round 1: no reply from Inquisitor: slow: no reply within 0.5 s"


def test_waiting_for_the_rate_limit_is_no_timeout():
    spent = debate_with_slow("nobody", rate_limit=RateLimit(1, 0.3)).messages[1].metadata
    assert spent.source_agent_ids == PERSONAS


def test_a_layer_that_the_tree_stops_is_not_taken_for_finished(cast):
    cast.parts["Synthesizer"] = HANG
    spec = """
tree t(question: str) -> answer, debate
  symbol answer: str
  symbol debate: Debate
  sequence
    action convene(question) -> debate
    action diverge(debate)
    optional
      timeout(seconds=10)
        action synthesize(debate)
    action deliver(debate) -> answer
"""
    clock = trio.testing.MockClock()

    async def pass_time():
        await trio.to_thread.run_sync(cast.hanging.wait, 60)
        clock.jump(11)

    async def drive():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_time)
            return await cast.harness(spec).arun(QUESTION)

    debate = polaris.concluded(trio.run(drive, clock=clock))
    assert debate.outcome == "Forced delivery (layer_failed): synthesize was stopped before it had finished"
    assert (debate.answer, debate.tokens) == (ARGUMENTS, None)


def test_a_polish_after_the_gates_last_refusal_is_still_forced(cast):
    cast.parts["Orchestrator"] = gate(1)
    spec = str(polaris.polaris_spec()).replace(
        "    action deliver", "    action synthesize(debate)\n    action deliver"
    )
    delivery = cast.debate(spec).delivery
    assert (delivery.final_output, delivery.forced_delivery_reason) == ("draft 4", "max_iterations")


def test_a_pipeline_plays_a_legal_move(cast):
    cast.parts["Synthesizer"] = [{"reasoning": "Attack.", "option": move} for move in ("Qh9", "e4")]
    debate = deliberate(chess.STARTING_FEN, "chess", mode="pipeline", model=cast.model())
    assert (debate.answer, debate.delivery.action, debate.delivery.final_output) == (
        "e4",
        "e4",
        "e4\n\nAttack.",
    )


def test_a_pipeline_answers_with_one_of_its_actions_or_with_nothing(cast):
    inputs = QUESTION | {"actions": ["yes", "no"]}
    assert cast.harness().run(inputs).outputs["answer"] == "no"
    cast.parts["Synthesizer"] = "maybe"
    as_text = Strategies(synthesize=Strategy(read=lambda text, brief: text))
    outputs = cast.harness().run(inputs, [as_text]).outputs
    assert (outputs["answer"], outputs["debate"].delivery.forced_delivery_reason) == ("", "no_action")


@pytest.mark.parametrize("layer", ["diverge", "inquire", "synthesize", "orchestrate", "poll"])
def test_a_strategy_may_change_only_its_prompt(cast, layer):
    strategies = Strategies(**{layer: Strategy(prompt=lambda brief: f"Mine: {brief.question}")})
    debate = polaris.concluded(cast.harness("council").run(QUESTION, [strategies]))
    assert (debate.outcome, debate.consensus.support) == ("Delivered in round 1.", 1)
    assert "Mine: Should we?" in [call.prompt for call in cast.calls]


def test_a_strategy_may_change_only_its_schema(cast):
    described = Strategy(
        schema=lambda brief: Strategies().inquire.schema(brief) | {"description": "Be harsh."}
    )
    cast.parts["Orchestrator"] = {"rubric": {"brevity": 0.75}}
    strategies = Strategies(inquire=described, orchestrate=Strategy(schema=lambda brief: Assessment))
    debate = polaris.concluded(cast.harness().run(QUESTION, [strategies]))
    assert (debate.answer, debate.verdict.error_delta) == ("draft 1", 0.25)


def test_a_strategy_of_the_wrong_shape_is_named(cast):
    with pytest.raises(ConfigurationError, match="poll takes a Strategy"):
        Strategies(poll=lambda brief: "Vote.")
    strategies = Strategies(orchestrate=Strategy(read=lambda text, brief: text))
    cast.parts["Orchestrator"] = "Fine."
    with pytest.raises(
        ConfigurationError, match="orchestrate gave a str; its `read` must give an Assessment"
    ):
        polaris.concluded(cast.harness().run(QUESTION, [strategies]))


def test_a_stored_session_is_the_councils_memory(cast, tmp_path):
    def restarted():
        harness = Harness(polaris.polaris_spec("council"), polaris.library, cast.model(retries=0))
        return Sessions(harness, tmp_path).open("talk")

    def recalled(session, question):
        assert session.turn({"question": question}).status == "success"
        prompt = cast.calls_of("Synthesizer")[-1].prompt
        return [topic for topic in ("cameras", "drones", "kites") if f"Earlier question: {topic}" in prompt]

    session = restarted()
    assert [recalled(session, "cameras"), recalled(session, "drones")] == [[], ["cameras"]]
    session.rollback(1)
    assert recalled(session, "kites") == ["cameras"]
    cast.parts["Regulator votes"] = [http_error(401), opinion()]
    assert session.turn({"question": "drones"}).status == "error"
    session = restarted()
    assert recalled(session, "boats") == ["cameras", "kites"]
    assert len(session.memory["bt_harness.polaris"]["scores"]["poll"]) == 3
