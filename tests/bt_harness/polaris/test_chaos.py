"""Seeded debates with random failures, cut-offs and disagreements, held against what was really said."""

import json
import random
import re
from collections import Counter
from functools import cache

import pytest

from bt_harness import Harness, Model, ModelError, polaris
from bt_harness.models import Completion

ACTIONS = ["wait", "buy", "sell"]


class Chaos:
    """A model adapter that notes what each agent did. Each word that it writes is unique."""

    def __init__(self, seed):
        self.seed, self.turns = seed, Counter()
        rng = random.Random(seed)
        self.trouble, self.harshness = rng.choice([0, 0.1, 0.3, 0.6]), rng.choice([0, 0.3, 0.9])
        self.failed, self.ballots = [], {}
        self.arguments, self.drafts, self.cut, self.kept, self.rejected = set(), set(), set(), set(), set()
        self.passed, self.material, self.had_outage, self.tokens = set(), [], False, 0

    async def __call__(self, request):
        name = re.match(r"You are the (.+?)\.", request.prompt)[1]
        if "That reply cannot be used" in request.prompt:
            return self._billed("still no JSON")
        self.turns[name] += 1
        word = f"{name.replace(' ', '')}{self.turns[name]}"
        rng = random.Random(f"{self.seed} {word}")
        fields = (request.schema or {}).get("properties", {})
        if rng.random() < self.trouble:
            self.failed.append(name)
            return self._fail(rng, word, fields)
        reply = self._reply(rng, name, word, fields, request.prompt)
        return self._billed(reply if isinstance(reply, str) else json.dumps(reply))

    def _billed(self, text, cut_off=False):
        self.tokens += 1000
        return Completion(text, 100, 900, cut_off)

    def _fail(self, rng, word, fields):
        code = rng.choice(["cut_off", "cut_off", "bad_answer", "timeout", "outage", "bad_request", "refused"])
        if code == "cut_off":
            if not fields:
                self.cut.add(f"<{word}>")
            return self._billed(f"<{word}> halfwo", cut_off=True)
        if code == "bad_answer":
            return self._billed("no JSON" if fields else "")
        self.had_outage |= code == "outage"
        raise ModelError(code, code=code, retryable=code in ("timeout", "outage"))

    def _reply(self, rng, name, word, fields, prompt):
        if name == "Inquisitor":
            sources = fields["fragments"]["items"]["properties"]["sourceAgentId"]["enum"]
            return {"fragments": [self._fragment(rng, word, source) for source in sources]}
        if name == "Synthesizer":
            self.material.append(words_in(prompt))
            self.drafts.add(f"<{word}>")
            return {"reasoning": f"<{word}>", "option": rng.choice(ACTIONS)} if fields else f"<{word}>"
        if name == "Orchestrator":
            rating = rng.choice([2, 5, 9])
            if rating == 9:
                self.passed |= words_in(prompt)
            rubric = dict.fromkeys(fields["rubric"]["properties"], rating)
            return {"deficiencies": [], "rubric": rubric, "correctionPrompt": ""}
        if not fields:
            self.arguments.add(f"<{word}>")
            return f"<{word}>"
        ballot = {"reasoning": f"<{word}>", "keyFactors": [], "riskAssessment": "low", "confidence": 5}
        ballot["score"] = rng.choice([1, 5, 8, 9, 9])
        if "stance" in fields:
            ballot["stance"] = rng.choice(["agrees", "agrees", "agrees", "partly", "disagrees"])
        if "ratings" in fields:
            ballot["ratings"] = {action: rng.choice([2, 8]) for action in ACTIONS}
        self.ballots[name] = ballot
        return ballot

    def _fragment(self, rng, word, source):
        claim = f"<{word}{source.replace(' ', '')}>"
        is_kept = rng.random() >= self.harshness
        (self.kept if is_kept else self.rejected).add(claim)
        rating = 9 if is_kept else 1
        return {"sourceAgentId": source, "content": claim, "justification": "why", "coherenceScore": rating}


def words_in(text):
    return set(re.findall(r"<\w+>", text))


@cache
def harness_for(name, budget):
    return Harness(polaris.polaris_spec(name, polaris.Settings(token_budget=budget)), polaris.library)


def hold_material(debate, truth):
    delivery = debate.delivery
    words = words_in(delivery.final_output)
    whole = {
        "draft": truth.drafts,
        "fragments": truth.kept,
        "arguments": truth.arguments,
        "rejected": truth.rejected,
    }[delivery.source]
    assert words
    assert words <= whole | truth.cut
    assert delivery.cut_off == bool(words & truth.cut) == ("[…]" in delivery.final_output)
    assert "halfwo" not in delivery.final_output
    assert all(shown and shown <= truth.kept for shown in truth.material)
    if delivery.verdict:
        assert delivery.verdict.draft == delivery.final_output
    if delivery.forced_delivery:
        assert delivery.detail in debate.outcome
        assert debate.caveats
    else:
        assert words <= truth.passed & truth.drafts
    if debate.actions:
        assert debate.answer in ACTIONS if delivery.source == "draft" else debate.answer == ""


def hold_agreement(debate, truth):
    consensus, panel = debate.consensus, len(debate.agents)
    for name in consensus.contributors:
        ballot = truth.ballots[name]
        if consensus.action:
            ratings = ballot["ratings"]
            assert ratings[consensus.action] == max(ratings.values()) > min(ratings.values())
        elif debate.delivery:
            assert (ballot["stance"], ballot["score"] > 5) == ("agrees", True)
    assert consensus.support == len(consensus.contributors) / panel
    assert [vote.agent_id for vote in debate.votes if vote.side == "for"] == consensus.contributors
    if consensus.reached:
        assert consensus.support >= 0.6
        assert not consensus.tied
    else:
        assert any(caveat.startswith("No consensus") for caveat in debate.caveats)
    if not debate.delivery and 2 * len(truth.ballots) <= panel:
        assert debate.answer == ""
    if consensus.action:
        totals = Counter()
        for ballot in truth.ballots.values():
            totals.update(ballot["ratings"])
        assert all(totals[consensus.action] > totals[a] for a in consensus.tied if a != consensus.action)


def debate_once(name, seed):
    """Checks one debate, and names the ways in which it ended."""
    rng, truth = random.Random(seed), Chaos(f"{name} {seed}")
    budget = rng.choice([6_000, 14_000, 100_000, 100_000])
    inputs = {"question": "Should we?"}
    if name != "council" and rng.random() < 0.6:
        inputs["actions"] = ACTIONS
    result = harness_for(name, budget).run(
        inputs, [Model("chaos", create_adapter=lambda _: truth, retries=0)]
    )
    debate = result.outputs["debate"]

    assert truth.tokens <= budget
    assert (
        polaris.replay(polaris.Debate.model_validate_json(debate.model_dump_json())).caveats == debate.caveats
    )
    for agent in truth.failed:
        assert any(re.search(rf"[Nn]o \w+ from [\w ,]*{agent}", caveat) for caveat in debate.caveats)
    if truth.rejected:
        assert any("the Inquisitor rejected" in caveat for caveat in debate.caveats)
    assert {vote.reasoning for vote in debate.votes} == {b["reasoning"] for b in truth.ballots.values()}
    if result.error:
        assert result.error.code in polaris.HALT_REASONS
        assert not truth.drafts
        assert truth.had_outage or not (truth.arguments or truth.cut or truth.ballots)
        return {"error"}

    endings = set()
    if delivery := debate.delivery:
        hold_material(debate, truth)
        assert result.outputs["answer"] == debate.answer
        endings |= {delivery.forced_delivery_reason or "passed", delivery.source}
        endings |= {"cut off"} if delivery.cut_off else set()
    if consensus := debate.consensus:
        hold_agreement(debate, truth)
        endings.add("reached" if consensus.reached else "not reached")
        endings |= {"tie"} if consensus.tied else set()
        endings |= set() if consensus.has_quorum else {"no quorum"}
    return endings


FORCED = {"max_iterations", "all_rejected", "budget_exhausted", "insufficient_agents", "layer_failed"}
DELIVERIES = FORCED | {"passed", "draft", "fragments", "arguments", "rejected", "cut off"}
COUNTS = {"reached", "not reached", "no quorum"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("council", DELIVERIES | COUNTS), ("pipeline", DELIVERIES), ("flat", COUNTS | {"tie"})],
)
def test_a_debate_never_claims_more_than_it_had(name, expected):
    seen = set()
    for seed in range(100):
        try:
            seen |= debate_once(name, seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert seen >= expected | {"error"}
