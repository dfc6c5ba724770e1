import pytest

from tests.meta_harness.cli.conftest import Done, bth  # noqa: F401


@pytest.fixture(params=["bth score", "pytest"])
def gate(request, bth, capsys):  # noqa: F811
    """Holds `specs/` to the given options, on the command line or through the pytest plugin."""

    def score(*options):
        done = bth("score", "specs", *(f"--{option}" for option in options))
        return Done(done.code, done.out + done.err, "")

    def test(*options):
        plain = [
            "-q",
            "-pbth",
            "--disable-plugin-autoload",
            "-pno:cacheprovider",
            "-pno:unraisableexception",
            "--assert=plain",
        ]
        code = pytest.main([*plain, "--bt", "specs", *(f"--bt-{option}" for option in options)])
        return Done(code, *capsys.readouterr())

    return score if request.param == "bth score" else test
