"""CPU time of wrapped agents, tool agents, conversations, metrics, images and run logs. Prints Markdown.

Each job runs at a usual size and at ten times that size. Models answer at once and in this process, so the
times are those of the product and the frameworks alone. Needs the `dev` extra.
"""

import argparse
import itertools
import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from timing import duration

from bt_harness import Harness, Image, Library, Model, Prompt, unwrap, wrap
from bt_harness.leaves import add_agent
from bt_harness.models import Completion, Price, Request, ToolCall
from meta_harness import measure, read_cases
from meta_harness.evaluation.metrics import Contains, Fields, Judge, Pattern, Similarity, TokenF1
from meta_harness.evaluators.conversation import Conversation

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # Or DSPy downloads its table of models.

Job = Callable[[], object]
FOLDER = tempfile.TemporaryDirectory()
ECHO = "tree echo(question: str) -> answer\n  set answer = question"
SUPPORT = """tree support(message: str, history: list[dict]) -> reply, history
  action agent("{message}", history=history) -> reply
"""


def words(count: int, seed: int = 0) -> str:
    rng = random.Random(seed)
    return " ".join(f"word{chr(97 + rng.randrange(26)) * rng.randrange(1, 9)}," for _ in range(count))


def instant(reply: Callable[[Request], Completion]) -> Model:
    return Model("instant", create_adapter=lambda config: reply, native_tools=True, price=Price(0, 0))


def saying(text: str) -> Model:
    return instant(lambda request: Completion(text, 1, 1))


def ran(harness: Harness, **inputs: Any) -> None:
    if error := harness.run(inputs).error:
        raise error


def function_with_a_prompt(size: int) -> Callable[..., str]:
    instructions = words(size) + " {context}"

    def answer(question: str, system: Prompt = instructions) -> str:
        return question

    return answer


def wrapped_function(size: int) -> Job:
    return partial(ran, wrap(function_with_a_prompt(size)), question="Why?")


def wrap_and_unwrap(size: int) -> Job:
    function = function_with_a_prompt(size)
    return lambda: unwrap(str(wrap(function).spec), function)


def dspy_program(predictors: int) -> Any:
    import dspy

    class Engine:
        def complete(self, request: Any) -> Any:
            message = dspy.lm15.Message.assistant("<answer>\nYes\n</answer>")
            usage = dspy.lm15.Usage(input_tokens=1, output_tokens=1)
            return dspy.lm15.Response(None, request.model, message, "stop", usage)

    class Chain(dspy.Module):
        def __init__(self) -> None:
            self.steps = [dspy.Predict("question -> answer") for _ in range(predictors)]

        def forward(self, question: str) -> str:
            for step in self.steps:
                question = step(question=question).answer
            return question

    program = Chain()
    program.set_lm(dspy.LM("instant", engine=Engine(), cache=False))
    return program


def dspy_alone(predictors: int) -> Job:
    return partial(dspy_program(predictors), question="Why?")


def dspy_wrapped(predictors: int) -> Job:
    return partial(ran, wrap(dspy_program(predictors)), question="Why?")


def dspy_candidate(predictors: int) -> Job:
    """In a search, after the program has made some hundred calls."""
    program, numbers = dspy_program(predictors), itertools.count()
    for _ in range(200 // predictors):
        program(question="Why?")
    harness = wrap(program)
    return lambda: ran(
        harness.edited(str(harness.spec).replace("Given", str(next(numbers)))), question="Why?"
    )


def graph_agent(nodes: int) -> Callable[[str], str]:
    from langchain_core.language_models import FakeListChatModel
    from langgraph.graph import START, StateGraph

    chat = FakeListChatModel(responses=["Yes"])
    steps = [(f"step{n}", lambda state: {"text": chat.invoke(state["text"]).text}) for n in range(nodes)]
    graph = StateGraph(dict).add_sequence(steps).add_edge(START, "step0").compile()

    def answer(question: str, lead: Prompt = "Answer: ") -> str:
        return graph.invoke({"text": lead + question})["text"]

    return answer


def graph_alone(nodes: int) -> Job:
    return partial(graph_agent(nodes), "Why?")


def graph_wrapped(nodes: int) -> Job:
    return partial(ran, wrap(graph_agent(nodes)), question="Why?")


def tool_agent(tools: int) -> Harness:
    """In each turn it calls one tool, and then replies."""

    def look_up(order: int) -> str:
        """Say where an order is."""
        return "On its way."

    def reply(request: Request) -> Completion:
        if request.messages[-1]["role"] == "tool":
            return Completion(words(20), 1, 1)
        return Completion("", 1, 1, tool_calls=(ToolCall("call", "tool0", '{"order": 7}'),))

    library = Library()
    for number in range(tools):
        library.action(look_up, name=f"tool{number}")
    add_agent(library, allow=["*"])
    return Harness(SUPPORT, library, instant(reply))


def turn_with_tools(tools: int) -> Job:
    return partial(ran, tool_agent(tools), message="Where is it?", history=[])


def turn_after_messages(count: int) -> Job:
    history = [{"role": ("user", "assistant")[number % 2], "content": words(20)} for number in range(count)]
    return partial(ran, tool_agent(3), message="Where is it?", history=history)


def conversation(turns: int) -> Job:
    evaluate = Conversation(saying(words(20)), lambda state, case: 1, turns=turns)
    return partial(evaluate, tool_agent(3), {"goal": "Find order 7."})


def text_grade(metric: Callable[[], Any], size: int) -> Job:
    return partial(metric().grade, words(size), words(size, seed=1), {})


def similarity_grade(size: int) -> Job:
    """The encoder remembers texts, so each call has a new one."""
    metric, text, numbers = Similarity(), words(size), itertools.count()
    return lambda: metric.grade(f"{next(numbers)} {text}", text, {})


def fields_grade(size: int) -> Job:
    given, wanted = ({f"field{n}": str(n % modulus) for n in range(size)} for modulus in (6, 7))
    return partial(Fields().grade, given, wanted, {})


def scoring(cases: int) -> Job:
    rows = [{"question": words(20, n), "answer": words(20, -n)} for n in range(cases)]
    return partial(measure, Harness(ECHO), TokenF1(), rows)


def image_in_a_prompt(megabytes: int) -> Job:
    photo = Image(b"\xff\xd8\xff" + random.Random(0).randbytes(megabytes * 10**6))
    spec = 'tree read(photo: image) -> total\n  action llm("The total of {photo}?") -> total'
    return partial(ran, Harness(spec, model=saying("7")), photo=photo)


def logged_runs(count: int) -> Job:
    harness = Harness(ECHO, log=Path(FOLDER.name, f"{count}.jsonl"))
    questions = [words(20, n) for n in range(count)]
    return lambda: [harness.run({"question": question}) for question in questions]


def reading_a_log(count: int) -> Job:
    path = Path(FOLDER.name, f"{count}.jsonl")
    path.unlink(missing_ok=True)
    logged_runs(count)()
    return partial(read_cases, path, ECHO)


def judge() -> Judge:
    return Judge("It is right.", saying('{"reason": "It is.", "grade": 5}'))


JOBS: list[tuple[str, int, Callable[[int], Job]]] = [
    ("A run of a wrapped function, {} words of prompt", 500, wrapped_function),
    ("`wrap` and `unwrap`, {} words of prompt", 500, wrap_and_unwrap),
    ("A DSPy program alone, {} predictors", 2, dspy_alone),
    ("A DSPy program wrapped, {} predictors", 2, dspy_wrapped),
    ("A new DSPy candidate and its first run, {} predictors", 2, dspy_candidate),
    ("A LangGraph graph alone, {} model calls", 2, graph_alone),
    ("A LangGraph graph wrapped, {} model calls", 2, graph_wrapped),
    ("A turn of `agent` with one call, {} tools", 5, turn_with_tools),
    ("A turn of `agent` with one call, {} earlier messages", 20, turn_after_messages),
    ("A conversation, {} turns", 10, conversation),
    ("`TokenF1`, {} words", 200, partial(text_grade, TokenF1)),
    ("`Contains`, {} words", 200, partial(text_grade, Contains)),
    ("`Pattern`, {} words", 200, partial(text_grade, partial(Pattern, r"\d+ days"))),
    ("`Similarity`, {} words", 10, similarity_grade),
    ("`Judge`, {} words", 200, partial(text_grade, judge)),
    ("`Fields`, {} fields", 20, fields_grade),
    ("`measure` with `TokenF1`, {} cases", 1000, scoring),
    ("An image in a prompt, {} MB", 1, image_in_a_prompt),
    ("Logged runs, {}", 1000, logged_runs),
    ("Reading a log, {} runs", 1000, reading_a_log),
]


def cpu_seconds(job: Job) -> float:
    """The mean of the best of three rounds, after one call to warm up. It counts every thread."""
    job()
    rounds = []
    for _ in range(3):
        calls, began = 0, time.process_time()
        while (spent := time.process_time() - began) < 0.1:
            job()
            calls += 1
        rounds.append(spent / calls)
    return min(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="run only the jobs with this in their names")
    wanted = parser.parse_args().words
    print("| Work | Usual | Ten times as much | Growth |\n|---|--:|--:|--:|")
    for name, size, make in JOBS:
        if wanted in name:
            usual, large = cpu_seconds(make(size)), cpu_seconds(make(10 * size))
            work = name.format(f"{size:,} and {10 * size:,}")
            print(f"| {work} | {duration(usual)} | {duration(large)} | {large / usual:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
