"""What the search is measured against: DEAP, scikit-learn's decision tree, and random search."""

import random
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from deap import algorithms, base, gp, tools
from search_problems import MOVES, Ant, food_ahead, move, queries, turn_left, turn_right
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.tree import DecisionTreeClassifier

from bt_harness.spec import Argument, Node, literal
from meta_harness.proposers import Proposal, SearchView
from meta_harness.proposers.mutation.finishing import is_sensible
from meta_harness.proposers.mutation.primitives import PrimitiveSet

GENERATIONS = 40


class Attempt(NamedTuple):
    solved: bool
    evaluations: int
    seconds: float
    size: int
    unseen: float | None = None


class Settings(NamedTuple):
    """Those of DEAP's own example for each problem."""

    population: int
    first_depths: tuple[int, int]
    tournament: int
    crossover: float
    mutation: float
    mutant: Callable[..., Any]


class Fitness(base.Fitness):
    weights = (1.0,)


class Individual(gp.PrimitiveTree):
    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.fitness = Fitness()


def evolve(primitives: Any, score: Callable[[Any], int], best: int, settings: Settings, seed: int) -> Attempt:
    """DEAP's simple algorithm, stopped at the first solution. One evaluation here is one individual."""
    random.seed(seed)
    started, evaluations, toolbox = time.process_time(), 0, base.Toolbox()
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("expr", settings.mutant, min_=0, max_=2)
    toolbox.register("mutate", gp.mutUniform, expr=toolbox.expr, pset=primitives)
    population = [
        Individual(gp.genFull(primitives, *settings.first_depths)) for _ in range(settings.population)
    ]
    for _ in range(GENERATIONS + 1):
        for individual in population:
            if not individual.fitness.valid:
                evaluations += 1
                individual.fitness.values = (score(gp.compile(individual, primitives)),)
                if individual.fitness.values[0] == best:
                    return Attempt(True, evaluations, time.process_time() - started, len(individual))
        chosen = tools.selTournament(population, len(population), settings.tournament)
        population = algorithms.varAnd(chosen, toolbox, settings.crossover, settings.mutation)
    return Attempt(False, evaluations, time.process_time() - started, 0)


def deap_on_the_trail(seed: int) -> Attempt:
    """Its programs drive the same ant as our trees, which is quicker than the one in DEAP's example."""
    primitives = gp.PrimitiveSet("ant", 0)
    primitives.addPrimitive(lambda a, b: lambda ant: a(ant) if food_ahead(ant) else b(ant), 2, "if_food")
    primitives.addPrimitive(lambda a, b: lambda ant: (a(ant), b(ant)), 2, "two")
    primitives.addPrimitive(lambda a, b, c: lambda ant: (a(ant), b(ant), c(ant)), 3, "three")
    for action in (move, turn_left, turn_right):
        primitives.addTerminal(action)

    def eaten(program: Callable[[Ant], object]) -> int:
        ant = Ant()
        while ant.moves < MOVES:
            program(ant)
        return ant.eaten

    return evolve(primitives, eaten, 89, Settings(300, (1, 2), 7, 0.5, 0.2, gp.genFull), seed)


def decision_tree(nodes: int, seed: int) -> float:
    """Test accuracy of a tree of at most that many nodes, which asks whether a query holds a word."""
    train, test = queries("train"), queries("test")
    words = CountVectorizer(binary=True, token_pattern=r"\w+")
    tree = DecisionTreeClassifier(max_leaf_nodes=(nodes + 1) // 2, random_state=seed)
    tree.fit(words.fit_transform(row["text"] for row in train), [row["label"] for row in train])
    return float(tree.score(words.transform(row["text"] for row in test), [row["label"] for row in test]))


class RandomTrees:
    """Draws whole trees from our grammar. It keeps the search's racing, and pays for no tree twice."""

    name = "random"

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        spec, rng = search.base.spec, search.rng
        primitives = PrimitiveSet(search, spec, 0)

        def draw(depth: int) -> Node:
            if depth == 0 or rng.random() < 0.3:
                primitives.case = rng.randrange(len(search.cases))
                return (rng.random() < 0.4 and primitives.test()) or primitives.step() or draw(0)
            kind = rng.choices(["sequence", "selector", "loop", "invert", "optional"], [6, 6, 2, 1, 1])[0]
            count = rng.randint(2, 4) if kind in ("sequence", "selector") else 1
            passes = (Argument("max", literal(rng.randint(2, 8))),) if kind == "loop" else ()
            return Node(kind, arguments=passes, children=tuple(draw(depth - 1) for _ in range(count)))

        while True:
            if is_sensible(search, drawn := spec.with_root(draw(rng.randint(1, 3)))):
                yield Proposal(drawn)
