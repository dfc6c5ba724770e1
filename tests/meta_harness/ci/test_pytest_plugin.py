import os
import subprocess
import sys

import pytest

FILES = {
    "leaves.py": "from bt_harness import Library\nlibrary = Library()\nlibrary.action(abs, name='size')\n",
    "size.bt": "tree t(n: int) -> m\n  action size(n) -> m\n",
    "size.cases.csv": "n,m\n-2,2\n3,4\n",
    "bad.bt": "tree t\n  action nope\n",
    "test_plain.py": "import sys\ndef test_light():\n    assert 'bt_harness' not in sys.modules\n",
}


@pytest.fixture
def run_pytest(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(*words):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "bth", *words]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    return run


def test_it_does_nothing_unless_asked(run_pytest):
    assert run_pytest().splitlines()[-1].startswith("1 passed")


def test_each_case_is_a_test(run_pytest):
    printed = run_pytest("--bt", "--bt-library=leaves.py", "-k", "not light")
    assert "2 failed, 2 passed" in printed
    assert "FAILED size.bt::case[2]" in printed
    assert "case 2 (n=3): m was 3, wanted 4" in printed
    assert "bad.bt:2:3: unknown action 'nope'" in printed


@pytest.mark.parametrize(("bar", "outcome"), [("0.5", "1 passed"), ("0.6", "1 failed")])
def test_a_bar_makes_one_test_of_the_score(run_pytest, bar, outcome):
    assert outcome in run_pytest("size.bt", "--bt-library=leaves.py", f"--bt-min={bar}")
