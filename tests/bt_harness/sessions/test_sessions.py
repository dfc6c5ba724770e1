import json
import threading
from collections.abc import Iterator
from pathlib import Path

import pydantic
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Harness, InputError, Library, Res
from bt_harness.sessions import Memory, MemoryStore, SessionError, Sessions, add_ask_person

TALLY = """
tree tally(word: str, user: str = "nobody") -> count, reply
  symbol count: int = 0
  symbol last: Note
  sequence
    set count = count + 1
    action note(word) -> last
    check word != "no"
    set reply = user + " said " + last.text
"""


class Note(pydantic.BaseModel):
    text: str


@pytest.fixture
def library():
    library = Library()

    @library.action
    def note(memory: Res[Memory], word: str) -> Note:
        memory.setdefault("words", []).append({1, 2} if word == "set" else word)
        if word == "boom":
            raise ValueError("boom")
        return Note(text=word)

    return library


@pytest.fixture(params=["memory", "folder"])
def sessions(request, library, tmp_path):
    with Sessions(Harness(TALLY, library), tmp_path if request.param == "folder" else None) as sessions:
        yield sessions


def say(session, *words):
    return [session.turn({"word": word}) for word in words][-1]


def code_of(call, *arguments):
    with pytest.raises(SessionError) as caught:
        call(*arguments)
    return caught.value.code


def test_symbols_and_memory_last_and_sessions_share_none(sessions):
    ann, bob = sessions.create(inputs={"user": "ann"}), sessions.create()
    assert say(ann, "a", "b").outputs == {"count": 2, "reply": "ann said b"}
    assert say(bob, "c").outputs == {"count": 1, "reply": "nobody said c"}
    assert (ann.symbols, ann.memory) == ({"count": 2, "last": {"text": "b"}}, {"words": ["a", "b"]})


def test_neither_inputs_nor_replies_leak_into_the_next_turn(sessions):
    session = sessions.create()
    turn = say(session, "a", "no")
    assert (turn.status, turn.outputs) == ("failure", {"count": 2})
    with pytest.raises(InputError, match="missing input 'word'"):
        session.turn()
    assert len(session.turns) == 2


@pytest.mark.parametrize(("word", "code"), [("boom", "leaf_error"), ("set", "unsavable")])
def test_an_error_is_on_record_and_changes_nothing(sessions, word, code):
    session = sessions.create()
    turn = say(session, "a", word)
    assert (turn.status, turn.error["code"], session.turns[-1].error) == ("error", code, turn.error)
    assert (session.symbols["count"], session.memory) == (1, {"words": ["a"]})


def test_rollback_drops_what_came_later(sessions):
    session = sessions.create()
    say(session, "a")
    session.checkpoint("early")
    say(session, *"b" * 25)
    assert code_of(session.rollback, 2) == "unknown_checkpoint"
    assert session.rollback(20).symbols["count"] == 20
    session.rollback("early")
    assert (say(session, "c").number, session.memory) == (2, {"words": ["a", "c"]})
    assert [turn.inputs["word"] for turn in session.turns] == ["a", "c"]


def test_any_id_is_a_session_of_its_own(sessions):
    ids = ["Ann", "ann", "../ann", "a@b.example", "名前", "%41nn"]
    for id in ids:
        say(sessions.open(id), id)
    assert sessions.ids() == sorted(ids)
    assert [sessions.open(id).memory["words"] for id in ids] == [[id] for id in ids]
    assert code_of(sessions.create, "ann") == "session_exists"
    sessions.delete("ann")
    assert code_of(sessions.get, "ann") == "unknown_session"
    for wrong in ("", "x" * 81, "a\n", 7):
        with pytest.raises(InputError):
            sessions.open(wrong)


def test_one_shot_and_scoped_sessions_are_never_stored(sessions):
    with sessions.scoped() as session:
        assert say(session, "a", "b").outputs["count"] == 2
    assert sessions.once({"word": "a"}).outputs["count"] == 1
    assert sessions.ids() == []


def test_records_come_back_as_records_under_a_newer_spec(library, tmp_path):
    say(Sessions(Harness(TALLY, library), tmp_path).create("s"), "a")
    newer = "tree tally -> seen\n symbol last: Note = null\n set seen = last"
    assert Sessions(Harness(newer, library), tmp_path).get("s").turn().outputs == {"seen": Note(text="a")}


@pytest.mark.parametrize("shared_folder", [False, True])
async def test_a_busy_session_refuses_and_a_cancelled_turn_leaves_no_mark(library, tmp_path, shared_folder):
    started, release = threading.Event(), threading.Event()
    library.action(lambda: started.set() or release.wait(), name="block")
    harness = Harness("tree t\n action block", library)
    sessions = Sessions(harness, tmp_path if shared_folder else None)
    session = sessions.create("s")
    other = Sessions(harness, tmp_path).get("s") if shared_folder else session
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.aturn)
        await trio.to_thread.run_sync(started.wait)
        assert code_of(other.turn) == code_of(sessions.delete, "s") == "busy"
        nursery.cancel_scope.cancel()
    release.set()
    assert (await other.aturn()).number == 1


def test_session_resources_live_until_the_session_is_deleted(library):
    log = []

    @library.resource(scope="session")
    def connect() -> Iterator[Note]:
        log.append("open")
        yield Note(text="")
        log.append("close")

    @library.action
    def use(connection: Res[Note]): ...

    sessions = Sessions(Harness("tree t\n action use", library))
    sessions.open("s").turn()
    sessions.open("s").turn()
    sessions.delete("s")
    assert log == ["open", "close"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:40], "not JSON"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "version 99"),
        (lambda text: json.dumps(json.loads(text) | {"shared": [[{"x": 1}, {}]]}), "refers to a value"),
        (lambda text: json.dumps(json.loads(text) | {"checkpoints": []}), "checkpoints"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(library, tmp_path, change, words):
    sessions, path = Sessions(Harness(TALLY, library), tmp_path), tmp_path / "s.json"
    sessions.create("s")
    path.write_text(spoiled := change(path.read_text()))
    with pytest.raises(SessionError, match=words):
        sessions.open("s")
    assert path.read_text() == spoiled


@pytest.mark.parametrize("kept", ["text + text", "len(text)"], ids=["large state", "large turns"])
def test_a_session_at_its_limit_forgets_old_turns_and_goes_on(monkeypatch, kept):
    monkeypatch.setattr("bt_harness.sessions.records.MAX_BYTES", 20_000)
    spec = f"tree t(text: str)\n symbol last: any\n set last = {kept}"
    session = Sessions(Harness(spec)).create()
    session.checkpoint("start")
    assert [session.turn({"text": f"{n:2000}"}).number for n in range(30)] == list(range(1, 31))
    with pytest.raises(SessionError, match="limit of 20,000"):
        session.turn({"text": "x" * 30_000})
    assert (session.turns[-1].number, session.checkpoints[-1].turn) == (30, 30)
    assert session.rollback("start").turn == 0


def test_two_callers_may_open_one_new_session():
    class Raced(MemoryStore):
        def lock(self, id):
            if not ahead:
                ahead.append(id)
                sessions.create(id)
            return super().lock(id)

    ahead, sessions = [], Sessions(Harness("tree t\n check true"), Raced())
    assert sessions.open("a").turn().status == "success"


def test_a_waiting_session_of_the_first_format_goes_on():
    store, library = MemoryStore(), Library()
    store.write("s", data := Path(__file__).with_name("version1.json").read_bytes())
    add_ask_person(library)
    session = Sessions(Harness(json.loads(data)["suspended"]["spec"], library), store).get("s")
    assert session.answer(2).outputs == {"all": [0, 1, 0, 2]}
    assert [each.symbols.get("all") for each in session.checkpoints] == [None, [0, 1], [0, 1, 0, 2]]


def test_a_history_is_stored_once_and_not_for_each_checkpoint():
    store, spec = MemoryStore(), 'tree t\n symbol all: list[str] = []\n set all = all + ["said"]'
    session = Sessions(Harness(spec), store).create("s")
    for _ in range(30):
        session.turn()
    assert store.read("s").count(b"said") == 30
    assert session.rollback(15).symbols == {"all": ["said"] * 15}


@given(st.lists(st.sampled_from([1, "a", [], [1], [True], [1.0, 2], [1, 2], {"k": 1}, {"k": True}, None])))
@settings(max_examples=60)
def test_every_checkpoint_comes_back_exactly(values):
    library = Library()

    @library.action
    def remember(memory: Res[Memory], value):
        memory["value"] = value
        return value

    session = Sessions(Harness("tree t(v)\n symbol x: any\n action remember(v) -> x", library)).create()
    for value in (values := values[:15]):
        session.turn({"v": value})
    kept = [(each.symbols["x"], each.memory["value"]) for each in session.checkpoints[1:]]
    assert repr(kept) == repr([(value, value) for value in values])


def test_a_store_that_is_empty_and_so_false_is_still_used(library):
    class CountingStore(MemoryStore):
        def __len__(self):
            return len(self.ids())

    store = CountingStore()
    Sessions(Harness(TALLY, library), store).create("a")
    assert store.ids() == ["a"]
