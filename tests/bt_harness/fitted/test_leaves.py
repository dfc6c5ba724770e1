import io
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from bt_harness import ConfigurationError, Harness, Status
from bt_harness.files import cache_directory
from bt_harness.fitted import adopt, archive, copy_files, files, files_of, names_in
from bt_harness.fitted.classifier import load_classifier
from bt_harness.fitted.embeddings import load_encoder
from bt_harness.fitted.examples import store_examples
from bt_harness.spec import Type
from meta_harness.cli import main
from meta_harness.proposers.fitting.answers import targets_of
from meta_harness.proposers.fitting.calibration import fit_classifier
from meta_harness.proposers.fitting.training import Texts
from tests.tickets import OTHER_SUBJECTS, tickets


def fitted(texts, answers, encoder=None):
    targets = targets_of(texts, answers, Type("any"))
    read = Texts.read(texts, encoder, lambda: None)
    return fit_classifier(read[targets.rows], targets.positions, targets.labels, lambda: None).classifier


@cache
def triage():
    cases = tickets(600, vague=0.3)
    return fitted([case["text"] for case in cases], [case["team"] for case in cases])


def spec_using(name, confidence=0.8):
    call = f'classify(text, using="{name}", confidence={confidence}, probability=sure)'
    return f"tree t(text) -> team, sure\n  symbol sure: float\n  action {call} -> team\n"


@pytest.fixture
def name():
    return triage().store("triage")


def error_of(spec):
    return str(Harness(spec).run({"text": "my invoice is wrong"}).error)


def test_a_stored_file_answers_as_it_did_when_it_was_made():
    """How n-grams are hashed is part of the format."""
    harness = Harness(Path(__file__).parent / "format_1" / "triage.bt")
    outputs = harness.run({"text": "my invoice is wrong"}).outputs
    assert outputs == {"team": "billing", "sure": pytest.approx(0.97156, abs=1e-4)}


def test_stored_files_read_other_scripts_and_spellings_as_they_did():
    spec = Path(__file__).parent / "format_1" / "scripts.bt"
    mixed = "发票 STRASSENGEBU\u0308HR, счёт 包裹 \uff46\uff45hlt"
    classifier = load_classifier(files_of(spec)["scripts-64fd5b20092f.model"])
    assert classifier.predict([mixed]).probabilities[0] == pytest.approx([0.69885, 0.30115], abs=1e-4)
    outputs = Harness(spec).run({"text": "包裹没到"}).outputs
    assert (outputs["team"], outputs["shown"]) == ("shipping", "我的包裹没到 -> shipping")


def test_bth_check_names_a_missing_file(tmp_path, capsys):
    (spec := tmp_path / "t.bt").write_text(spec_using("gone-0123456789ab.model"))
    assert main(["check", str(spec)]) != 0
    assert "gone-0123456789ab.model" in capsys.readouterr().err


def test_classify_answers_when_sure_and_fails_otherwise(name):
    harness = Harness(spec_using(name))
    assert harness.run({"text": "HEY, my Invoice or fee is wrong today"}).outputs["team"] == "billing"
    assert harness.run({"text": ["hey", None, "my parcel or box is wrong"]}).outputs["team"] == "shipping"
    vague = harness.run({"text": "hey, my invoice or parcel is wrong today"})
    assert vague.status is Status.FAILURE
    assert "team" not in vague.outputs


@pytest.mark.parametrize(
    "text", [*OTHER_SUBJECTS, "", "\ud800", "x" * 1_000_000], ids=lambda text: ascii(text[:9])
)
def test_only_a_confidence_of_zero_answers_what_is_unlike_the_training_cases(name, text):
    assert Harness(spec_using(name, 0.001)).run({"text": text}).status is Status.FAILURE
    assert Harness(spec_using(name, 0)).run({"text": text}).status is Status.SUCCESS


def test_confidence_is_the_share_that_is_right():
    cases = tickets(2000, seed=1, vague=0.3)
    predictions = triage().predict([case["text"] for case in cases])
    right = np.array(triage().labels)[predictions.best] == [case["team"] for case in cases]
    for low, high in [(0.3, 0.8), (0.8, 1)]:
        within = (low < predictions.confidence) & (predictions.confidence <= high)
        assert within.sum() > 200
        assert right[within].mean() == pytest.approx(predictions.confidence[within].mean(), abs=0.08)


def test_random_answers_give_no_confidence():
    texts = [case["text"] for case in tickets(200)]
    answers = np.random.default_rng(0).integers(2, size=200).tolist()
    classifier = fitted(texts * 3, answers * 3)
    assert classifier.predict([case["text"] for case in tickets(200, seed=1)]).confidence.max() < 0.8


def test_two_answers_of_any_type_in_a_script_without_spaces():
    texts = [
        f"{who}的{what}{how}"
        for who in "我他她"
        for what in ("发票", "包裹")
        for how in ("错了", "丢了", "没到")
    ]
    name = fitted(texts, ["发票" in text for text in texts]).store("发票")
    assert Harness(spec_using(name, 0)).run({"text": "请看看发票"}).outputs["team"] is True
    assert Harness(spec_using(name, 0)).run({"text": "包裹在哪里"}).outputs["team"] is False


def test_a_file_is_named_by_its_content_and_holds_no_text(name):
    assert triage().store("triage") == name
    with np.load(files_of(spec_using(name))[name], allow_pickle=False) as arrays:
        content = b"".join(arrays[key].tobytes() for key in arrays)
    assert not any(word in content for word in (b"invoice", b"parcel", b"Monday"))


def test_a_spec_travels_with_its_files_and_runs_without_scikit_learn(name, tmp_path):
    spec = tmp_path / "shipped" / "triage.bt"
    assert copy_files(spec_using(name), spec.parent) == [spec.parent / name]
    spec.write_text(spec_using(name))
    shutil.rmtree(cache_directory() / "fitted")
    program = f"""
import sys, pathlib, bt_harness
harness = bt_harness.Harness(pathlib.Path({str(spec)!r}))
assert "numpy" not in sys.modules
print(harness.run({{"text": "hey, my login or password is wrong today"}}).outputs["team"])
assert not {{"sklearn", "scipy"}} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "account\n"

    assert f"{name} is missing" in error_of(spec_using(name))
    with pytest.raises(ConfigurationError, match="is missing"):
        files_of(spec_using(name))
    adopt(spec.parent / name)
    assert error_of(spec_using(name)) == "None"


@pytest.mark.parametrize("using", ["../triage-3f9a1c.model", "sub/triage-3f9a1c.model", "triage.model", ""])
def test_a_name_is_never_a_path(using):
    assert names_in(spec_using(using)) == []
    assert "is not the name of a fitted file" in error_of(spec_using(using))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-10], "does not match its name"),
        (lambda content: b"", "does not match its name"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_named_even_after_it_was_loaded(name, damage, cause):
    assert error_of(spec_using(name)) == "None"
    path = files_of(spec_using(name))[name]
    path.write_bytes(damage(path.read_bytes()))
    assert cause in error_of(spec_using(name))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"header": np.frombuffer(b'{"format": 2}', np.uint8)}, "upgrade"),
        ({"header": np.array([print], object)}, "allow_pickle"),
        ({"ngrams.weights": np.zeros((5, 3), np.int8)}, "malformed"),
        ({"ngrams.bias": np.full(3, np.nan)}, "not finite"),
        ({"more": np.zeros(2_000_000, np.uint8)}, "over the limit"),
    ],
)
def test_a_file_that_no_search_wrote_is_refused(name, change, cause, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1_000_000)
    with np.load(files_of(spec_using(name))[name]) as arrays:
        np.savez_compressed(buffer := io.BytesIO(), **(dict(arrays) | change))
    assert zipfile.is_zipfile(buffer)
    assert cause in error_of(spec_using(files.store("odd", ".model", buffer.getvalue())))


def test_a_shortlist_has_the_likeliest_answers_and_none_for_other_subjects(name):
    harness = Harness(f'tree t(text) -> teams\n  action shortlist(text, "{name}", count=2) -> teams\n')
    teams = harness.run({"text": "hello, my invoice or parcel is wrong today"}).outputs["teams"]
    assert sorted(teams) == ["billing", "shipping"]
    assert harness.run({"text": OTHER_SUBJECTS[0]}).outputs["teams"] == []


def test_the_nearest_example_comes_last():
    name = store_examples("t", ["my parcel\nis late", "reset my password", "a late fee"], ["a", "b", 3], None)
    harness = Harness(f'tree t(text) -> shown\n  action similar_examples(text, "{name}", 2) -> shown\n')
    shown = harness.run({"text": "late parcel"}).outputs["shown"]
    assert shown == 'a late fee -> 3\n"my parcel\\nis late" -> a'
    spec = f'tree t(text) -> shown\n  action similar_examples(text, "{name}", 1, exact=false) -> shown\n'
    assert Harness(spec).run({"text": "a late fee"}).outputs["shown"] == '"my parcel\\nis late" -> a'
    assert "takes a file that ends in .model" in error_of(spec_using(name))


def test_embeddings_know_words_that_no_case_had():
    try:
        encoder = load_encoder()
    except ConfigurationError as error:
        pytest.skip(str(error))
    cases = tickets(60)
    texts, teams = [case["text"] for case in cases], [case["team"] for case in cases]
    assert (encoder.encode(texts)[7] == encoder.encode([texts[7]])[0]).all()

    harness = Harness(spec_using(fitted(texts, teams, encoder).store("triage"), 0))
    assert harness.run({"text": "I was overcharged and want my money back"}).outputs["team"] == "billing"
    assert harness.run({"text": "The truck never arrived"}).outputs["team"] == "shipping"
    name = store_examples("t", ["my dog barks", "the stock fell"], [1, 2], encoder)
    examples = Harness(f'tree t(text) -> shown\n  action similar_examples(text, "{name}", 1) -> shown\n')
    assert examples.run({"text": "the puppy"}).outputs["shown"] == "my dog barks -> 1"


def test_a_download_is_announced_and_its_failure_is_a_plain_error(tmp_path):
    pytest.importorskip("onnxruntime")
    with pytest.raises(ConfigurationError, match=r"has no model\.onnx"):
        load_encoder(str(tmp_path))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        program = "from bt_harness.fitted.embeddings import load_encoder; load_encoder()"
        done = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | hub, capture_output=True, text=True, check=False
        )
    assert "downloading the embedding model" in done.stderr
    assert "ConfigurationError: cannot load the embedding model" in done.stderr
