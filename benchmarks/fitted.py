"""Fitted leaves beside a few lines of scikit-learn, and beside TRACER.

    python benchmarks/fitted.py accuracy [NAME…]     `bth optimize` on ngrams, embeddings, few and topics
    python benchmarks/fitted.py distill [SEEDS]      what `distill` handles, with all answers and with a third
    python benchmarks/fitted.py tracer PYTHON        the same for TRACER; PYTHON has `tracer-llm` installed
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


def read(name):
    with (DATA / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def banking():
    return read("banking77-full/train.csv"), read("banking77-full/test.csv")


def topics():
    """XQuAD's questions, each labelled with the title of its article. A quarter are for the test."""
    articles = json.loads((DATA / "xquad/xquad.en.json").read_text(encoding="utf-8"))["data"]
    cases = [
        {"text": question["question"], "label": article["title"]}
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    random.Random(0).shuffle(cases)
    return cases[len(cases) // 4 :], cases[: len(cases) // 4]


def write(path, cases):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["text", "label"])
        writer.writeheader()
        writer.writerows(cases)
    return path


def column(cases, name):
    return [case[name] for case in cases]


def cpu_seconds():
    """Of this process and of the children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def teacher_of(cases):
    """The library of an agent that answers with the data set's label."""
    library, labels = Library(), {case["text"]: case["label"] for case in cases}

    @library.action
    def teacher(text: str) -> str:
        return labels.get(text, "")

    return library


def routing(spec, cases):
    """The share of the cases that a distilled spec handles by itself, and its agreement on those."""
    harness = Harness(spec, teacher_of([]))
    answers = [harness.run({"text": case["text"]}).outputs["label"] for case in cases]
    agreed = [answer == case["label"] for answer, case in zip(answers, cases, strict=True) if answer]
    return len(agreed) / len(cases), sum(agreed) / max(1, len(agreed))


def accuracy(folder, *names):
    train, test = banking()
    by_label = {}
    for case in train:
        by_label.setdefault(case["label"], []).append(case)
    few = [case for cases in by_label.values() for case in cases[:10]]
    problems = {
        "ngrams": (train, test, False),
        "embeddings": (train, test, True),
        "few": (few, test, True),
        "topics": (*topics(), True),
    }
    for name in names or problems:
        cases, unseen, embeddings = problems[name]
        command = [sys.executable, "-m", "meta_harness.cli", "optimize", "--json"]
        command += ["--cases", write(folder / "train.csv", cases)]
        command += ["--test", write(folder / "test.csv", unseen)]
        setting = {} if embeddings else {"BTH_EMBEDDINGS": "off"}
        start, cpu = time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, env=os.environ | setting, capture_output=True, text=True, check=True)
        score = json.loads(done.stdout)["test"]["score"]
        print(f"{name}: {score:.3f} in {time.perf_counter() - start:.1f} s ({cpu_seconds() - cpu:.0f} CPU)")

        start, cpu = time.perf_counter(), cpu_seconds()
        score = scikit_learn(cases, unseen, embeddings)
        spent = f"{time.perf_counter() - start:.1f} s ({cpu_seconds() - cpu:.0f} CPU)"
        print(f"  scikit-learn: {score:.3f} in {spent}", flush=True)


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
    config = tracer.FitConfig(agreement, (agreement,), **options)
    tracer.fit(f"{folder}/traces.jsonl", f"{folder}/{name}", np.load(f"{folder}/train.npy"), config)
    seconds = time.process_time() - start
    routed = tracer.load_router(f"{folder}/{name}").predict_batch(np.load(f"{folder}/test.npy"))
    handled = np.asarray(routed["handled"], bool)
    agrees = np.array(routed["labels"], object) == np.array(json.load(open(f"{folder}/test.json")), object)
    print(f"{name}: handles {handled.mean():.3f} at {agrees[handled].mean():.3f}; {seconds:.0f} CPU s")
"""


def tracer(folder, python):
    train, test = banking()
    for name, cases in [("train", train), ("test", test)]:
        np.save(folder / name, load_encoder().encode(column(cases, "text")))
    traces = (json.dumps({"input": case["text"], "teacher": case["label"]}) for case in train)
    (folder / "traces.jsonl").write_text("\n".join(traces))
    (folder / "test.json").write_text(json.dumps(column(test, "label")))
    subprocess.run([python, "-u", "-c", TRACER, folder, str(AGREEMENT)], check=True)


def distilling(folder, seeds=4):
    train, test = banking()
    teacher = teacher_of(train)
    # Like TRACER, it starts with the embeddings made: the encoder remembers them.
    load_encoder().encode(column(train + test, "text"))
    for name, inputs, budget in [
        ("all answers in the file", train, None),
        ("a third of the answers", column(train, "text"), Budget(evaluations=len(train) // 3)),
    ]:
        for seed in range(int(seeds)):
            cpu = cpu_seconds()
            result = distill(AGENT, inputs, AGREEMENT, library=teacher, budget=budget, seed=seed)
            spent = f"{cpu_seconds() - cpu:.0f} CPU s; asked {result.evaluations:,}"
            handled, agreed = routing(result.best_spec, test)
            print(f"{name}, seed {seed}: handles {handled:.3f} at {agreed:.3f}; {spent}", flush=True)


def promise(folder, seeds=100):
    """On 800 queries about transfers, which are easy to confuse. The other ones stand for the truth."""
    train, test = banking()
    cases = [case for case in train + test if "transfer" in case["label"]]
    teacher, outcomes = teacher_of(cases), []
    for seed in range(int(seeds)):
        shuffled = random.Random(seed).sample(cases, len(cases))
        result = distill(AGENT, shuffled[:800], AGREEMENT, library=teacher, seed=seed)
        if result.improvements:
            outcomes.append(routing(result.best_spec, shuffled[800:]))
    short = sum(agreed < AGREEMENT for _, agreed in outcomes)
    handled, agreed = np.mean(outcomes, axis=0)
    print(f"{len(cases):,} queries of {len(set(column(cases, 'label')))} intents")
    print(f"of {seeds} seeds, {len(outcomes)} certified, and {short} of those fell short")
    print(f"on average they handle {handled:.3f} at {agreed:.3f}")


def subjects(folder):
    train, test = read("banking77/train.csv"), read("banking77/test.csv")
    known = set(column(train, "label"))
    others = {
        "its own ten intents": test,
        "the other 67 intents": [case for case in banking()[1] if case["label"] not in known],
        "XQuAD's questions": topics()[0],
    }
    for setting in ("", "off"):
        os.environ["BTH_EMBEDDINGS"] = setting
        spec = distill(AGENT, train, AGREEMENT, library=teacher_of(train)).best_spec
        for name, cases in others.items():
            passed_on = 1 - routing(spec, cases)[0]
            print(f"{'n-grams' if setting else 'embeddings'}, {name}: {passed_on:.3f} passed on", flush=True)


if __name__ == "__main__":
    parts = {
        "accuracy": accuracy,
        "distill": distilling,
        "tracer": tracer,
        "promise": promise,
        "subjects": subjects,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BTH_CACHE"] = scratch
        parts[sys.argv[1]](Path(scratch), *sys.argv[2:])
