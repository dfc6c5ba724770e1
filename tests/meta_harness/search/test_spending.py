"""Searches that spend tokens: what naming a cost does, what counts, and what a provider's refusal does."""

import random
import stat
import sys

import pytest

from bt_harness import Harness, Library, Model
from bt_harness.models import Completion
from meta_harness import Budget, answered_right, optimize
from meta_harness.store import StoreError
from tests.counting_up import Steps, answering
from tests.model_server import ModelServer, http_error

ASKING = 'tree t(n: int) -> word\n  symbol word: str\n  action llm("{n}", system="Name it.") -> word\n'
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def cases(count, seed):
    numbers = random.Random(seed).sample(range(1000 * seed, 1000 * seed + 1000), count)
    return [{"n": n, "word": f"{WORDS[n % 10]}-{WORDS[n // 10 % 10]}"} for n in numbers]


def wordy(request):
    """Right, but at length, until it is shown examples."""
    n = int(request.messages[-1]["content"])
    word = f"{WORDS[n % 10]}-{WORDS[n // 10 % 10]}"
    text = word if any(message["role"] == "assistant" for message in request.messages) else f"It is {word}."
    return Completion(text, len(request.prompt), 3)


def model(complete):
    return Model("small", create_adapter=lambda config: complete)


def test_naming_a_cost_does_not_lower_the_best_score_found():
    options = {"train": cases(40, 0), "validation": cases(10, 1), "budget": Budget(evaluations=250)}
    result = optimize(ASKING, answered_right, model=model(wordy), minimize="tokens", **options)
    assert (result.base_score, result.picks["top"].score) == (0, 1)
    assert all("llm" in point.spec for point in result.front)


def test_a_cheaper_spec_that_could_leave_an_output_unset_is_refused(offering):
    base = ASKING.replace("  action", "  symbol hint: str\n  sequence\n    set hint = str(n)\n    action")
    base = base.replace("{n}", "{hint}")
    risky = base.replace(
        "set hint = str(n)", "optional\n      sequence\n        check n < 5000\n        set hint = str(n)"
    )
    options = {"train": cases(6, 0), "minimize": "tokens", "proposers": offering(risky)}
    entry = optimize(base, answered_right, model=model(wordy), **options).history[1]
    assert (entry.status, entry.evaluations) == ("invalid", 0)
    assert "not set" in entry.error


def test_an_empty_account_stops_the_search_and_is_named():
    broke = http_error(400, "Your credit balance is too low to access the API.")
    with ModelServer(lambda call: "no" if call.number < 15 else broke) as server:
        result = optimize(
            ASKING, answered_right, train=cases(10, 0), model=server.model(), budget=Budget(500)
        )
    assert (result.stop_reason, result.best_spec) == ("outage", ASKING)
    assert "credit balance is too low" in result.summary()
    assert len(server.calls) < 40


def test_empty_replies_are_asked_for_again_by_a_later_search():
    with ModelServer("") as server:
        spec = ASKING.replace("word: str", 'word: "a" | "b"')
        options = {"train": [{"n": 1, "word": "a"}], "proposers": []}
        with pytest.raises(Exception, match="every case"):
            optimize(spec, answered_right, model=server.model(), **options)
        server.script[:] = ['"a"']
        assert optimize(spec, answered_right, model=server.model(), **options).best_score == 1


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_judge_with_its_own_model_is_under_the_ceiling_and_not_in_the_agents_cost(workers):
    with ModelServer("fine") as server:
        url = server.url

        async def evaluate(harness, case):
            n = (await harness.arun()).outputs["n"]
            await Model("judge", base_url=url).ask(f"Grade {n} on case {case}. " * 20, max_tokens=5)
            return n

        options = {"train": range(3), "proposers": [Steps()], "minimize": "tokens", "workers": workers}
        result = optimize(answering(4), evaluate, budget=Budget(tokens=4000), **options)
        read = sum(len(call.prompt) // 4 for call in server.calls)
    assert result.stop_reason == "tokens"
    assert 2000 < read <= result.tokens * 1.05 <= 4200
    assert result.objective_scores["tokens"] == 0


def test_a_budget_of_tokens_that_sees_no_spending_stops_the_search():
    library = Library()

    @library.action
    def call_elsewhere(n: int) -> str:
        return "x"

    base = "tree t(n: int) -> word\n  action call_elsewhere(n) -> word\n"
    result = optimize(base, answered_right, library=library, train=cases(4, 0), budget=Budget(tokens=1000))
    assert (result.stop_reason, result.proposals) == ("unmetered", 0)
    assert "No spending was seen in call_elsewhere" in result.summary()


def test_a_run_is_private_and_is_not_resumed_against_another_server(tmp_path):
    options = {"train": cases(3, 0), "proposers": [], "run_dir": tmp_path}
    with ModelServer("one") as first, ModelServer("two") as second:
        optimize(ASKING, answered_right, model=first.model(), **options)
        with pytest.raises(StoreError, match=r"the model \(.*\) changed"):
            optimize(ASKING, answered_right, model=second.model(), **options)
    if sys.platform != "win32":
        assert stat.S_IMODE((tmp_path / "run.sqlite").stat().st_mode) == 0o600


def test_a_model_that_no_leaf_calls_changes_nothing():
    base = 'tree t(n: int) -> word\n  symbol word: "low" | "high"\n  set word = "low"\n'
    train = [{"n": n, "word": "high" if n > 60 else "low"} for n in range(100)]
    options = {
        "train": train[::2],
        "validation": train[1::2],
        "target": 0.98,
        "library": Library(builtins=False),
    }
    without, given = (optimize(base, answered_right, model=m, **options) for m in (None, model(wordy)))
    assert (given.best_spec, given.evaluations) == (without.best_spec, without.evaluations)
    assert Harness(given.best_spec).run({"n": 80}).outputs == {"word": "high"}


def test_a_dear_base_spec_leaves_budget_for_a_cheap_proposal(offering):
    def priced(request):
        return Completion(wordy(request).text[6:-1], 1000 if "Name it." in str(request) else 10, 3)

    cheap = ASKING.replace("Name it.", "Name.")
    options = {"train": cases(8, 0), "validation": cases(10, 1), "proposers": offering(cheap)}
    result = optimize(
        ASKING,
        answered_right,
        model=model(priced),
        minimize="tokens",
        budget=Budget(tokens=30_000),
        **options,
    )
    assert result.best_spec == cheap
