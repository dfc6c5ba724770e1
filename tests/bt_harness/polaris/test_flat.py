import chess
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bt_harness import ConfigurationError, InputError, ModelError
from bt_harness.polaris import PRESETS, Opinion, Settings, Task, deliberate, ensemble
from bt_harness.polaris.flat import find_consensus
from tests.model_server import http_error
from tests.polaris_cast import Cast, opinion, speaker

ACTIONS = ["wait", "buy", "sell"]
VOTERS = ["Analyst votes", "Risk Taker votes", "Conservative votes"]


def rates(*ratings, **more):
    return opinion(ratings=dict(zip(ACTIONS, ratings, strict=True)), **more)


def decide(cast, *votes, actions=ACTIONS, **options):
    cast.parts = dict(zip(VOTERS, votes, strict=False))
    return deliberate("What now?", actions=actions, model=cast.model(retries=0), **options).consensus


def test_a_majority_beats_one_extreme_voice_and_dissent_is_reported(cast):
    loud = rates(10, 0, 0, confidence=10, reasoning="Never trade.")
    consensus = decide(cast, rates(5, 1, 6, confidence=3), loud, rates(5, 2, 7, confidence=3))
    assert (consensus.action, consensus.contributors) == ("sell", ["Analyst", "Conservative"])
    assert [(d.agent_id, d.action, d.reasoning) for d in consensus.dissent] == [
        ("Risk Taker", "wait", "Never trade.")
    ]
    assert (consensus.support, consensus.reached) == (2 / 3, False)


def test_the_threshold_decides_whether_consensus_is_reached(cast):
    votes = rates(1, 9, 1), rates(1, 9, 1), rates(9, 1, 1)
    assert decide(cast, *votes, settings=Settings(consensus=0.6)).reached


def test_a_tie_has_no_answer(cast):
    cast.parts = dict(zip(VOTERS, [rates(9, 1, 1), rates(1, 9, 1), rates(1, 1, 9)], strict=True))
    debate = deliberate("What now?", actions=ACTIONS, model=cast.model())
    assert (debate.answer, debate.consensus.action, debate.consensus.support) == ("", None, 0)
    assert (
        debate.caveats == [debate.outcome] == ["No consensus: there is a tie between 'buy', 'sell', 'wait'."]
    )


def test_a_tie_that_only_the_ratings_break_is_no_consensus(cast):
    votes = rates(9, 1, 1), rates(1, 8, 1), rates(1, 1, 7)
    consensus = decide(cast, *votes, settings=Settings(consensus=0.3))
    assert (consensus.action, consensus.tied, consensus.reached) == ("wait", sorted(ACTIONS), False)


def test_an_agent_that_rates_all_alike_backs_nothing(cast):
    consensus = decide(cast, rates(1, 9, 1), rates(5, 5, 5), rates(0, 0, 0))
    assert (consensus.action, consensus.support, consensus.reached) == ("buy", 1 / 3, False)
    assert consensus.abstained == ["Risk Taker", "Conservative"]


@pytest.mark.parametrize(("ratings", "answer"), [((9, 9, 0), "ship"), ((9, 0, 0), "")])
def test_a_lone_action_can_be_voted_down(cast, ratings, answer):
    cast.parts = {voter: opinion(ratings={"ship": n}) for voter, n in zip(VOTERS, ratings, strict=True)}
    assert deliberate("What now?", actions=["ship"], model=cast.model()).answer == answer


@pytest.mark.parametrize("actions", [ACTIONS, []])
def test_one_voice_of_five_is_no_answer(cast, actions):
    cast.parts = {f"{agent.name} votes": http_error(500) for agent in PRESETS["decision"].task.agents}
    cast.parts["Analyst votes"] = rates(1, 9, 1) if actions else opinion()
    debate = deliberate(
        "What now?",
        "decision",
        actions=actions,
        model=cast.model(retries=0),
        settings=Settings(consensus=0.1),
    )
    assert (debate.answer, debate.consensus.support, debate.consensus.reached) == ("", 0.2, False)
    assert debate.outcome == "No consensus: only 1 of 5 agents voted."
    assert debate.caveats[0].startswith("No vote from Conservative, Questioner, Explorer, Risk Assessor: ")


@pytest.mark.parametrize("failure", [http_error(500), "not JSON", rates(1, 1, 1, score=70)])
def test_a_failed_agent_is_missing_and_casts_no_vote(cast, failure):
    consensus = decide(cast, rates(1, 9, 1, score=9), failure, rates(1, 9, 1, score=9))
    assert (consensus.score, consensus.support, consensus.reached) == (0.9, 2 / 3, False)
    assert [absent.agent_id for absent in consensus.missing] == ["Risk Taker"]


def test_too_few_voters_is_an_error(cast):
    with pytest.raises(ModelError, match="2 of 3 agents answered"):
        decide(cast, http_error(500), settings=Settings(min_survivors=3))


def test_without_actions_scores_are_weighted_and_outliers_dissent(cast):
    consensus = decide(cast, opinion(8, 10), opinion(2, 5), opinion(8, 5), actions=[])
    assert (consensus.action, consensus.score) == (None, 0.65)
    assert [voice.agent_id for voice in consensus.dissent] == ["Risk Taker"]


def test_each_agent_sees_another_action_first(cast):
    decide(cast)
    assert sorted(call.prompt.split("Options:\n- ")[1].split()[0] for call in cast.calls) == sorted(ACTIONS)


@given(st.lists(st.lists(st.integers(0, 10), min_size=3, max_size=3), min_size=1, max_size=7), st.randoms())
def test_order_never_decides_and_a_majority_favorite_wins(table, rng):
    def winner(rows, columns):
        ratings = [{ACTIONS[column]: row[column] / 10 for column in columns} for row in rows]
        opinions = [
            Opinion(agent_id=str(n), score=0.5, confidence=0.5, reasoning="", ratings=own)
            for n, own in enumerate(ratings)
        ]
        return find_consensus(opinions, 0.5).action

    action = winner(table, range(3))
    assert action == winner(rng.sample(table, len(table)), rng.sample(range(3), 3))
    for column, favorite in enumerate(ACTIONS):
        if sum(row[column] > sorted(row)[1] for row in table) > len(table) / 2:
            assert action == favorite


def test_an_ensemble_mixes_providers(cast):
    with Cast() as other:
        model = cast.model("first", alternatives=[other.model("second")])
        deliberate("What now?", "debate", model=model)
        assert sorted(map(speaker, other.calls)) == ["Explorer", "Risk Taker"]
        assert sorted(map(speaker, cast.calls)) == ["Analyst", "Questioner"]
        task = Task(goal="Stay solvent.", agents=ensemble(["Miser: Count coins."], ["second"]))
        deliberate("What now?", task, model=model)
        assert "Stay solvent." in other.calls_of("Miser")[0].prompt


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"chess"}))
@pytest.mark.parametrize("mode", ["flat", "pipeline"])
def test_presets_run_in_both_modes(cast, preset, mode):
    debate = deliberate("What now?", preset, mode=mode, model=cast.model())
    assert debate.answer == ("draft 1" if mode == "pipeline" else "Analyst has reasons")
    assert {agent.name for agent in PRESETS[preset].task.agents} <= set(map(speaker, cast.calls))
    assert debate.report.diversity.reasoning > 0


def test_chess_offers_the_legal_moves_and_no_other(cast):
    def plays(*moves):
        return opinion(favorites=[{"option": move, "rating": 9 - n} for n, move in enumerate(moves)])

    cast.parts = dict(zip(VOTERS, [plays("e4", "d4"), plays("Qh5"), plays("Nf3", "e4")], strict=True))
    cast.parts["Questioner votes"] = plays("e4")
    debate = deliberate(chess.STARTING_FEN, "chess", model=cast.model())
    assert (debate.answer, len(debate.actions)) == ("e4", 20)
    assert [absent.agent_id for absent in debate.consensus.missing] == ["Risk Taker"]
    assert [voice.action for voice in debate.consensus.dissent] == ["Nf3"]


@pytest.mark.parametrize(
    ("fen", "cause"),
    [("e4", "FEN"), ("8/8/8/8/8/8/8/8 w - - 0 1", "not a legal"), ("7k/6Q1/6K1/8/8/8/8/8 b - - 0 1", "over")],
)
def test_bad_positions_are_named(cast, fen, cause):
    with pytest.raises(InputError, match=cause):
        deliberate(fen, "chess", model=cast.model())


def test_an_unknown_preset_is_named(cast):
    with pytest.raises(ConfigurationError, match="did you mean 'debate'"):
        deliberate("What now?", "debat", model=cast.model())
