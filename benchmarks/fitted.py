"""Fitted leaves on Banking77, beside a few lines of scikit-learn and beside TRACER.

    python benchmarks/fitted.py accuracy             `bth optimize` with and without embeddings
    python benchmarks/fitted.py distill [PYTHON]     PYTHON is an interpreter that has `tracer-llm`
    python benchmarks/fitted.py promise [SEEDS]      how often a certified agreement holds
    python benchmarks/fitted.py subjects             how many queries about other subjects are passed on

The labels stand in for the agent's answers. The data is read from BTH_DATA, or ../shared/data.
"""

import csv
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bt_harness import Harness, Library
from bt_harness.fitted.embeddings import load_encoder
from meta_harness import Budget, distill

DATA = Path(os.environ.get("BTH_DATA") or Path(__file__).parents[2] / "shared" / "data")
AGENT = "tree route(text: str) -> label\n  symbol label: str\n  action teacher(text) -> label\n"
AGREEMENT = 0.95
SEEDS = 4


def read(name):
    with (DATA / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(cases, name):
    return [case[name] for case in cases]


def cpu_seconds():
    """Of this process and of the children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Teacher:
    """An agent that answers with the data set's label, and counts how often it is asked."""

    def __init__(self, cases):
        self.asked = 0
        self.library = Library()
        labels = {case["text"]: case["label"] for case in cases}

        @self.library.action
        def teacher(text: str) -> str:
            self.asked += 1
            return labels.get(text, "")

    def routing(self, spec, cases):
        """The share of the cases that a distilled spec handles by itself, and its agreement on those."""
        harness, agreed = Harness(spec, self.library), []
        for case in cases:
            before = self.asked
            answer = harness.run({"text": case["text"]}).outputs["label"]
            if self.asked == before:
                agreed.append(answer == case.get("label"))
        return len(agreed) / len(cases), sum(agreed) / max(1, len(agreed))


def accuracy(folder):
    train, test = read("banking77-full/train.csv"), read("banking77-full/test.csv")
    by_label = {}
    for case in train:
        by_label.setdefault(case["label"], []).append(case)
    few = [case for cases in by_label.values() for case in cases[:10]]
    for name, cases, embeddings in [
        ("all", train, False),
        ("all", train, True),
        ("ten an intent", few, True),
    ]:
        with (folder / "train.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["text", "label"])
            writer.writeheader()
            writer.writerows(cases)
        command = [sys.executable, "-m", "meta_harness.cli", "optimize", "--json"]
        command += ["--cases", folder / "train.csv", "--test", DATA / "banking77-full/test.csv"]
        features = "embeddings" if embeddings else "n-grams"
        setting = {} if embeddings else {"BTH_EMBEDDINGS": "off"}
        start, cpu = time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, env=os.environ | setting, capture_output=True, text=True, check=True)
        wall, cpu = time.perf_counter() - start, cpu_seconds() - cpu
        score = json.loads(done.stdout)["test"]["score"]
        print(f"{name}, {features}: {score:.3f} in {wall:.0f} s ({cpu:.0f} CPU)")
        cpu = cpu_seconds()
        score = scikit_learn(cases, test, embeddings)
        print(f"  scikit-learn: {score:.3f} ({cpu_seconds() - cpu:.0f} CPU)", flush=True)


def scikit_learn(train, test, embeddings):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import FunctionTransformer
    from sklearn.svm import LinearSVC

    if embeddings:
        model = make_pipeline(
            FunctionTransformer(load_encoder().encode), LogisticRegression(C=30, max_iter=500)
        )
    else:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        model = make_pipeline(make_union(words, characters), LinearSVC())
    model.fit(column(train, "text"), column(train, "label"))
    return model.score(column(test, "text"), column(test, "label"))


TRACER = """
import json, sys, time, numpy as np, tracer
folder, agreement = sys.argv[1], float(sys.argv[2])
tuned = {"skip_candidates": ("dt", "rf", "et", "gbt", "xgb"), "max_fit_labels": 20_000}
for name, options in [("TRACER", {}), ("TRACER on all answers, without tree models", tuned)]:
    start = time.process_time()
    config = tracer.FitConfig(agreement, (agreement,), verbose=False, **options)
    tracer.fit(f"{folder}/traces.jsonl", f"{folder}/{name}", np.load(f"{folder}/train.npy"), config)
    seconds = time.process_time() - start
    routed = tracer.load_router(f"{folder}/{name}").predict_batch(np.load(f"{folder}/test.npy"))
    handled = np.asarray(routed["handled"], bool)
    agrees = np.array(routed["labels"], object) == np.array(json.load(open(f"{folder}/test.json")), object)
    print(f"{name}: handles {handled.mean():.3f} at {agrees[handled].mean():.3f}; {seconds:.0f} CPU s")
"""


def beside_tracer(folder, python=None):
    train, test = read("banking77-full/train.csv"), read("banking77-full/test.csv")
    teacher, cpu = Teacher(train + test), cpu_seconds()
    # Both sides start with the embeddings made: the encoder remembers them.
    for name, cases in [("train", train), ("test", test)]:
        np.save(folder / name, load_encoder().encode(column(cases, "text")))
    print(f"embedding: {cpu_seconds() - cpu:.0f} CPU s")

    for name, inputs, budget, seeds in [
        ("all answers in the file", train, None, SEEDS),
        ("no answers, no budget", column(train, "text"), None, 1),
        ("no answers, a third of 8,000", column(train, "text"), Budget(evaluations=8000 // 3), SEEDS),
    ]:
        for seed in range(seeds):
            cpu = cpu_seconds()
            result = distill(AGENT, inputs, AGREEMENT, library=teacher.library, budget=budget, seed=seed)
            spent = f"{cpu_seconds() - cpu:.0f} CPU s; asked {result.evaluations:,}"
            handled, agreed = teacher.routing(result.best_spec, test)
            print(f"{name}, seed {seed}: handles {handled:.3f} at {agreed:.3f}; {spent}", flush=True)

    if python:
        traces = (json.dumps({"input": case["text"], "teacher": case["label"]}) for case in train)
        (folder / "traces.jsonl").write_text("\n".join(traces))
        (folder / "test.json").write_text(json.dumps(column(test, "label")))
        subprocess.run([python, "-u", "-c", TRACER, folder, str(AGREEMENT)], check=True)


def promise(folder, seeds=100):
    """On 1,000 queries of twelve intents, with n-grams. Their other queries stand for the truth."""
    os.environ["BTH_EMBEDDINGS"] = "off"
    cases = read("banking77-full/train.csv") + read("banking77-full/test.csv")
    teacher, labels, outcomes = Teacher(cases), sorted(set(column(cases, "label"))), []
    for seed in range(int(seeds)):
        rng = random.Random(seed)
        intents = rng.sample(labels, 12)
        chosen = [case for case in cases if case["label"] in intents]
        rng.shuffle(chosen)
        result = distill(AGENT, chosen[:1000], AGREEMENT, library=teacher.library, seed=seed)
        if result.improvements:
            outcomes.append(teacher.routing(result.best_spec, chosen[1000:]))
    broken = sum(agreed < AGREEMENT for _, agreed in outcomes)
    handled = np.mean([handled for handled, _ in outcomes])
    print(f"of {seeds} seeds, {len(outcomes)} certified and {broken} fell short; they handle {handled:.3f}")


def subjects(folder):
    train, test = read("banking77/train.csv"), read("banking77/test.csv")
    known = set(column(train, "label"))
    articles = json.loads((DATA / "xquad/xquad.en.json").read_text(encoding="utf-8"))["data"]
    paragraphs = (paragraph for article in articles for paragraph in article["paragraphs"])
    others = {
        "its own ten intents": test,
        "the other 67 intents": [
            case for case in read("banking77-full/test.csv") if case["label"] not in known
        ],
        "XQuAD's questions": [
            {"text": each["question"]} for paragraph in paragraphs for each in paragraph["qas"]
        ],
    }
    teacher = Teacher(train + test)
    for setting in ("", "off"):
        os.environ["BTH_EMBEDDINGS"] = setting
        spec = distill(AGENT, train, AGREEMENT, library=teacher.library).best_spec
        for name, cases in others.items():
            passed_on = 1 - teacher.routing(spec, cases)[0]
            print(f"{'n-grams' if setting else 'embeddings'}, {name}: {passed_on:.3f} passed on", flush=True)


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "distill": beside_tracer, "promise": promise, "subjects": subjects}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BTH_CACHE"] = scratch
        parts[sys.argv[1]](Path(scratch), *sys.argv[2:])
