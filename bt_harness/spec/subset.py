"""The Python that the sandbox offers, and its limits. Checker, sandbox and guide read them here."""

MAX_SECONDS = 2.0
MAX_MEMORY = 128_000_000
MAX_LEAF_CALLS = 10_000
"""How often one call of a function may call the library's leaves."""

MODULES = (
    *("re", "json", "math", "datetime", "decimal", "statistics", "unicodedata", "collections", "itertools"),
    *("functools", "bisect", "base64", "hashlib", "csv", "fnmatch", "copy", "dataclasses", "typing"),
)

_FUNCTIONS = """
abs all any bin bool bytes chr complex dict divmod enumerate filter float format frozenset getattr hasattr
hash hex int isinstance issubclass iter len list map max min next object oct ord pow print property range repr
reversed round set setattr slice sorted str sum tuple type zip NotImplemented Ellipsis
"""
_EXCEPTIONS = """
ArithmeticError AssertionError AttributeError BaseException Exception ImportError IndexError KeyError
LookupError MemoryError NameError NotImplementedError OSError OverflowError RecursionError RuntimeError
StopIteration TimeoutError TypeError UnboundLocalError UnicodeDecodeError UnicodeEncodeError ValueError
ZeroDivisionError
"""
BUILTINS = frozenset(_FUNCTIONS.split() + _EXCEPTIONS.split())

_NO_GENERATORS = "`yield`; build a list"
_NO_ASYNC = "`async`; a function waits for nothing"
MISSING_SYNTAX = {
    "Delete": "`del`; use `pop`",
    "Yield": _NO_GENERATORS,
    "YieldFrom": _NO_GENERATORS,
    "TryStar": "`except*`; use `except`",
    "AsyncFunctionDef": _NO_ASYNC,
}
"""By the name of the `ast` node: what is missing, and what to write."""

GUIDE = f"""\
A spec may define typed Python functions, at the left margin, and call them as leaves:

def seat_row(text: str, rows: Annotated[int, Interval(ge=1, le=99)] = 40) -> int | None:
    import re
    found = re.search(r"seat (\\d+)[A-F]", text)
    return int(found[1]) if found and int(found[1]) <= rows else None

- Annotate each parameter and the result: str, int, float, bool, dict, list[T], Literal[...], Any, T | None, \
or a record's name. Annotations need no imports. Defaults are literals. Numbers in the signature can be tuned.
- `action f(args) -> symbol` stores the result. If the result is `T | None`, None makes the action FAIL, \
so a selector goes on to its next child. A function that returns bool can be a `condition`. An exception \
is an error, which ends the run.
- Functions may call each other, and the library's pure leaves. Records arrive as dicts, and a dict may be \
returned for one. Nothing stands outside a function: no imports, constants or decorators.
- They run in a sandbox, with no files, network, environment, clock or chance, for at most {MAX_SECONDS:g} s \
in {MAX_MEMORY // 10**6} MB. Nothing is kept between calls.
- Import inside the function, and only: {", ".join(MODULES)}.
- It is a subset of Python. There is no yield, del, async, eval, or subclass of a built-in. A generator \
expression is a list, so write next(iter([...]), default). Call methods on values: key=lambda s: s.lower(), \
not key=str.lower. There is no str.maketrans, re.subn, re.VERBOSE (start the pattern with (?x)), OrderedDict \
or date.isocalendar."""
"""What a model needs to know to write a function."""

BRIEF_GUIDE = """\
A spec may define functions at the left margin, as `def f(text: str) -> int | None:`, and call them as \
`action f(text) -> n`, which fails on None. Annotate all parameters and results. Nothing stands outside a \
def, so import inside it: re, json, math, datetime, decimal, collections. Functions may call each other and \
pure leaves. It is a sandboxed subset of Python, without yield, del, next(generator) or re.VERBOSE."""
"""The least of `GUIDE` with which a strong model writes a function that runs."""
