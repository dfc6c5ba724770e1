"""What the project refuses is a HarnessError that names the cause."""

import pytest

import bt_harness
from bt_harness import ConfigurationError, Harness, InputError, Model, polaris
from meta_harness import Budget, answered_right, measure, optimize
from meta_harness.store import StoreError, open_run

SPEC = "tree t(x: int) -> y\n  set y = 1"
CASES = [{"x": 1, "y": 1}, {"x": 2, "y": 0}]


def search(**options):
    return optimize(SPEC, answered_right, train=CASES, budget=Budget(evaluations=4), **options)


def test_the_tree_in_the_docstring_has_each_exported_error_under_its_base():
    drawn, above = {}, []
    for line in bt_harness.errors.__doc__.splitlines():
        if "── " in line:
            indent, _, rest = line.partition("── ")
            above[len(indent) // 4 :] = [rest.split()[0]]
            drawn[above[-1]] = ["HarnessError", *above][-2]
    exported = [StoreError, *(getattr(bt_harness, name) for name in bt_harness.__all__)]
    errors = [each for each in exported if isinstance(each, type) and issubclass(each, Exception)]
    errors.remove(bt_harness.HarnessError)
    assert drawn == {error.__name__: error.__base__.__name__ for error in errors}


def test_a_folder_in_the_place_of_a_file_to_write_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot write it"):
        search().save(tmp_path)
    with pytest.raises(InputError, match="cannot write it"):
        polaris.save(polaris.Memory(), tmp_path)


def test_measure_takes_cases_as_optimize_does():
    harness = Harness(SPEC)
    assert measure(harness, answered_right, iter(CASES)).objectives == [0.5]
    with pytest.raises(InputError, match="read_cases reads a file"):
        measure(harness, answered_right, "cases.csv")
    with pytest.raises(InputError, match="no cases"):
        measure(harness, answered_right, [])
    with pytest.raises(ConfigurationError, match="takes a Harness"):
        measure(SPEC, answered_right, CASES)


@pytest.mark.parametrize("option", [{"on_progress": True}, {"target": float("nan")}, {"target": ""}])
def test_a_wrong_option_of_a_search_is_refused_by_name(option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        search(**option)


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ({"price": (1, 2)}, "Price"),
        ({"rate_limit": 5}, "RateLimit"),
        ({"timeout": None}, "seconds"),
        ({"retries": "3"}, "a number"),
        ({"alternatives": [None]}, "a name or a Model"),
    ],
)
def test_a_wrong_option_of_a_model_is_refused_when_it_is_made(option, advice):
    with pytest.raises(ConfigurationError, match=advice):
        Model("echo", create_adapter=lambda config: str, **option)


def test_a_saved_run_refuses_an_unknown_split_and_takes_one_status(tmp_path):
    search(run_dir=tmp_path)
    with open_run(tmp_path) as run:
        assert [row.id for row in run.candidates("base")] == [0]
        with pytest.raises(StoreError, match="no split named 'valid'"):
            run.cases("valid")
        with pytest.raises(StoreError, match="no split named 'valid'"):
            run.results(0, "valid")
