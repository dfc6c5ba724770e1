"""A first spec, from the task alone."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness import Library
from bt_harness.errors import SearchError, SpecError
from bt_harness.models import Model
from bt_harness.spec import Catalog, Signature, Spec, check_spec, parse_bt_spec
from meta_harness.proposers.reflection.language import language
from meta_harness.proposers.reflection.replies import Conversation, specs_in

_TRIES = 3
_EXTERNS = "Declare any other leaf above the tree, as in `extern action fetch(url: str) -> str`."


async def first_spec(
    model: Model, task: str, catalog: Catalog, *, leaves: Sequence[Signature], code: bool = False
) -> Spec:
    """Have a model write a spec that calls only `leaves`, and defines functions only if `code` is true.

    Where the library has no leaves of the user's, the spec may declare its own as `extern`.

    Raises:
        SearchError: It wrote none that is valid, even when it was told why.
    """
    builtins = Library().signatures
    has_own = any(builtins.get(leaf.name) != leaf for leaf in leaves)
    offered = {leaf.name: leaf for leaf in leaves}
    if not has_own and "llm" in catalog.signatures:
        offered["llm"] = catalog.signatures["llm"]
    parts = ["You write a short spec for a task.", language(catalog, list(offered.values()), code=code)]
    parts += ["" if has_own else _EXTERNS, "Reply with the whole spec, in one code fence."]
    conversation, message = Conversation(model, "\n\n".join(filter(None, parts))), f"Task: {task}"
    for _ in range(_TRIES):
        try:
            specs = specs_in(await conversation.say(message))
            if not specs:
                raise ValueError("the reply holds no spec")
            spec = parse_bt_spec(specs[-1])
            if has_own and spec.externs:
                raise ValueError("only the listed leaves exist; remove the `extern` lines")
            if spec.has_code and not code:
                raise ValueError("this spec may not define functions")
            for name in sorted(
                (check_spec(spec, catalog).leaves & catalog.signatures.keys()) - offered.keys()
            ):
                raise ValueError(f"'{name}' is not among the listed leaves")
            return spec
        except (SpecError, ValueError) as error:
            problem = str(error)
            message = f"That was rejected: {problem}. Send it again, corrected."
    raise SearchError(f"{model.name} wrote no valid first spec ({problem}); give a base spec")
