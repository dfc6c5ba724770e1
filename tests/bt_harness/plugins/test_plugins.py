import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bt_harness import Harness, Hook, Library, Middleware, Plugin, PluginError, Res, SpecError
from bt_harness.polaris import polaris_spec

TREE = "tree one -> n\n  set n = 1\n"
GREETER = """
from bt_harness import Plugin

class Greeter(Plugin):
    name = "greeter"

    def build(self, library):
        library.action(lambda: "hello", name="greet")
"""


class Logged(Plugin):
    def __init__(self, name, log, requires=(), fails=""):
        self.name, self.log, self.requires, self.fails = name, log, requires, fails

    def _note(self, step):
        self.log.append(f"{step} {self.name}")
        if step == self.fails:
            raise OSError("no disk")

    def build(self, library):
        self._note("build")

    def start(self):
        self._note("start")
        self.lock = threading.Lock()

    def update(self, result):
        self._note("update")

    def close(self):
        self._note("close")


def plugin(name="mine", **methods):
    return type("Mine", (Plugin,), {"name": name, **methods})()


def test_an_installed_plugin_is_neither_imported_nor_on_until_it_is_named(install):
    install("bth_greeter", GREETER, greeter="Greeter")
    spec = "tree hi -> word\n  action greet -> word\n"
    with pytest.raises(SpecError, match="unknown action 'greet'"):
        Harness(spec, Library(plugins=["btcpp"]))
    assert "bth_greeter" not in sys.modules
    assert Harness(spec, Library(plugins="greeter").use("greeter")).run().outputs == {"word": "hello"}
    assert "greet" not in Library().leaves


def test_no_entry_point_is_read_unless_a_name_asks_for_it(monkeypatch):
    monkeypatch.setattr("bt_harness.plugins.finding.entry_points", lambda **_: pytest.fail("they were read"))
    assert Harness(TREE, Library(plugins=[plugin()])).run().outputs == {"n": 1}


def test_requirements_come_first_and_are_closed_last():
    log = []
    plugins = [Logged("app", log, ["db", "polaris"]), Logged("other", log), Logged("db", log)]
    with Library(plugins=plugins) as library:
        assert list(library.plugins) == ["db", "polaris", "app", "other"]
        assert log == ["build db", "build app", "build other"]
        Harness(TREE, library)
        Harness(TREE, library).run()
    library.close()
    assert log[3:] == [
        *(f"{step} {name}" for step in ("start", "update") for name in ("db", "app", "other")),
        *("close other", "close app", "close db"),
    ]


def test_a_failed_start_closes_those_before_it():
    log = []
    library = Library(plugins=[Logged("a", log), Logged("b", log, fails="start"), Logged("c", log)])
    with pytest.raises(PluginError, match="the plugin b failed in start: OSError: no disk"):
        Harness(TREE, library)
    library.close()
    assert log[3:] == ["start a", "start b", "close a"]


def test_a_failed_update_or_close_spares_the_others(caplog):
    log = []
    library = Library(plugins=[Logged("a", log, fails="update"), Logged("b", log, fails="close")])
    assert Harness(TREE, library).run().outputs == {"n": 1}
    assert "the plugin a failed in update" in caplog.text
    with pytest.raises(PluginError, match="b failed in close"):
        library.close()
    assert log[4:] == ["update a", "update b", "close b", "close a"]


def test_everything_that_is_missing_is_reported_before_anything_is_built():
    log = []
    with pytest.raises(PluginError) as raised:
        Library(plugins=["polariss", Logged("a", log, ["db", "queue"])])
    assert [line.split(" is not installed")[0] for line in str(raised.value).splitlines()] == [
        "the plugin 'polariss'",
        "a requires the plugin 'db', which",
        "a requires the plugin 'queue', which",
    ]
    assert "did you mean 'polaris'?" in str(raised.value)
    assert log == []


def taking(name):
    return lambda self, library: library.action(lambda: 1, name=name)


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        ([plugin("a", requires=["b"]), plugin("b", requires=["a"])], "in a circle: a → b → a"),
        ([plugin(), plugin()], "two plugins are named mine"),
        ([Logged], r"write Logged\(\)"),
        ([Plugin()], "needs a `name`"),
        ([plugin("../up")], "needs a `name`"),
        ([plugin(requires="polaris")], "must be a list"),
        ([plugin("a", build=taking("go")), plugin("b", build=taking("go"))], "b failed in build.*named go"),
        ([plugin(hooks=lambda self: [print])], "neither a Hook"),
        ([plugin(providers=lambda self: {"openai": print})], "taken by a built-in provider"),
        ([plugin(name, providers=lambda self: {"x": print}) for name in "ab"], "b failed.*taken by a$"),
    ],
)
def test_a_faulty_plugin_is_refused_by_name(plugins, message):
    with pytest.raises(PluginError, match=message), Library(plugins=plugins) as library:
        Harness(TREE, library, "ollama/any")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_thing", "loading bth_bad:Greeter: ModuleNotFoundError"),
        ("Greeter = 3", "not a subclass of Plugin"),
        (GREETER.replace('"greeter"', '"other"'), "its `name` is 'other'"),
    ],
)
def test_a_faulty_package_is_refused_by_name(install, source, message):
    install("bth_bad", source, greeter="Greeter")
    with pytest.raises(PluginError, match=message):
        Library(plugins=["greeter"])


def test_a_package_cannot_take_the_name_of_anothers_plugin(install):
    install("bth_twin", GREETER, polaris="Greeter")
    with pytest.raises(PluginError, match="bth_twin and meta-bt-harness each have a plugin named polaris"):
        Library(plugins=["polaris"])


def test_resources_hooks_middleware_and_providers():
    seen = []

    class Desk:
        title = "Dr"

    class Watch(Hook):
        def on_run_start(self, tree, inputs):
            seen.append("hook")

    class Around(Middleware):
        def around_run(self, tree, symbols, proceed):
            seen.append("middleware")
            return (yield from proceed())

    class Office(Plugin):
        name = "office"

        def build(self, library):
            library.resource(Desk)

            @library.action
            def title(desk: Res[Desk]) -> str:
                return desk.title

        def hooks(self):
            return [Watch(), Around()]

        def providers(self):
            return {
                "echo": lambda config: lambda request: f"{config['model']}: {request.messages[-1]['content']}"
            }

    spec = 'tree t -> reply\n  sequence\n    action title -> reply\n    action llm("{reply}") -> reply\n'
    with Library(plugins=[Office()]) as library:
        harness = Harness(spec, library, "echo/small")
        assert harness.run().outputs == {"reply": "echo/small: Dr"}
        harness.blueprint()(harness.model).run()
        model = library.plugins.model("ollama/any", alternatives=["echo/large"])
        assert model.names == ("ollama/any", "echo/large")
    assert seen == ["hook", "middleware"] * 2


def test_a_copy_for_a_worker_leaves_behind_what_start_opened():
    with Library(plugins=[Logged("a", [])]) as library:
        Harness(TREE, library)
        copy = pickle.loads(pickle.dumps(library.plugins))
    assert not hasattr(copy["a"], "lock")
    copy.start()
    assert hasattr(copy["a"], "lock")
    copy.close()


def test_the_built_in_leaves():
    assert Harness(polaris_spec("flat"), Library(plugins=["polaris"])).spec == polaris_spec("flat")
    assert (
        Harness("tree t\n  condition AlwaysSuccess\n", Library(plugins=["btcpp"])).run().outcome == "success"
    )


def test_spans_reach_an_otlp_endpoint_before_the_program_ends(monkeypatch):
    pytest.importorskip("opentelemetry.exporter.otlp.proto.http")
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        (thread := threading.Thread(target=server.serve_forever, args=(0.02,))).start()
        program = f"from bt_harness import *; Harness({TREE!r}, Library(plugins=['otel'])).run()"
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        server.shutdown()
        thread.join()
    assert (done.returncode, done.stderr) == (0, "")
    ((path, body),) = received
    assert path == "/v1/traces"
    assert b"invoke_agent one" in body
