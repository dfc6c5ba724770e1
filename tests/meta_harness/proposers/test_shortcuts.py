from bt_harness import Harness, Model
from bt_harness.models import Completion
from meta_harness import Edits, answered_right, optimize
from meta_harness.proposers.induction.cascade import Cascade

SPEC = """tree triage(text: str) -> label
  symbol label: "billing" | "bug" | "other"
  action llm("{text}", temperature=0) -> label
"""
TEXTS = {"billing": "my refund", "bug": "my crash", "other": "my"}
CASES = [{"text": f"{text} {label[1]}{n}", "label": label} for label, text in TEXTS.items() for n in range(4)]


def search(**options):
    model = Model("other", create_adapter=lambda config: lambda request: Completion('"other"', 9, 1))
    result = optimize(SPEC, answered_right, train=CASES, model=model, proposers=[Cascade()], **options)
    return result, model


def test_telling_words_are_answered_for_free_and_the_model_keeps_the_rest():
    result, model = search(minimize=["tokens"])
    assert (result.best_score, result.tokens) == (1, 10 * len(CASES))
    runs = [Harness(result.best_spec, model=model).run({"text": text}) for text in ("a refund", "my parcel")]
    assert [(run.outputs["label"], run.usage.calls) for run in runs] == [("billing", 0), ("other", 1)]


def test_a_fixed_structure_gets_none():
    assert search(edits=Edits(structure=False))[0].proposals == 0
