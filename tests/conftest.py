import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.browsing import browser, page  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(request, monkeypatch, tmp_path_factory):
    """No test sees the machine's keys or cache, and only marked tests see a real model."""
    monkeypatch.setenv("BTH_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("BTH_PLUGINS", raising=False)
    monkeypatch.setenv("BTH_EMBEDDINGS", "off")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # Or importing DSPy downloads a table.
    real = request.node.get_closest_marker("real_model")
    if real and not os.environ.get("OPENAI_BASE_URL"):
        pytest.skip("needs a model server: set OPENAI_BASE_URL")
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) and not real:
            monkeypatch.delenv(name)


@pytest.fixture
def data():
    folder = Path(os.environ.get("BTH_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("needs the outside data: set BTH_DATA")
    return folder


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package that Python finds as it finds any installed one: by its metadata on the path."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])))
    packages = []

    def install(package, source, **entries):
        packages.append(package)
        (site / f"{package}.py").write_text(source)
        (info := site / f"{package}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        lines = [f"{name} = {package}:{member}\n" for name, member in entries.items()]
        (info / "entry_points.txt").write_text("".join(["[bt_harness.plugins]\n", *lines]))
        monkeypatch.syspath_prepend(site)

    yield install
    for package in packages:
        sys.modules.pop(package, None)
