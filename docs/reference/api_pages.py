"""The Python API as Markdown, from Google-style docstrings. The source is read, and never imported."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import griffe
from griffe import DocstringSectionKind as Section

PACKAGES = ("bt_harness", "meta_harness")
LINE_LENGTH = 100
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


@dataclass
class Entry:
    """A public name, the module that users import it from, and the page that it stands on."""

    name: str
    module: str
    page: str
    target: griffe.Object


class Docstring:
    """The sections of a docstring."""

    def __init__(self, target: griffe.Object) -> None:
        self.text, self.returns = "", ""
        self.arguments: dict[str, str] = {}
        self.attributes: dict[str, str] = {}
        self.raises: dict[str, str] = {}
        self.examples: list[str] = []
        if target.docstring is None:
            return
        # griffe would take the words before a colon for a type.
        if returns := re.search(r"^(?:Returns|Yields):\n((?: .*\n?)+)", target.docstring.value, re.MULTILINE):
            self.returns = returns[1]
        for section in target.docstring.parse("google", warnings=False):
            match section.kind:
                case Section.text:
                    self.text = f"{self.text}\n\n{section.value}".strip()
                case Section.parameters:
                    self.arguments = {item.name.lstrip("*"): item.description for item in section.value}
                case Section.attributes:
                    self.attributes = {item.name: item.description for item in section.value}
                case Section.raises:
                    self.raises = {str(item.annotation): item.description for item in section.value}
                case Section.examples:
                    self.examples += [text for _, text in section.value]
                case Section.admonition:
                    self.examples.append(section.value.description)


class Api:
    """The public names of the project.

    Attributes:
        faults: What the names that were rendered so far leave unexplained.
    """

    def __init__(self, root: Path, contents: dict) -> None:
        loader = griffe.GriffeLoader(search_paths=[root], allow_inspection=False)
        for package in PACKAGES:
            loader.load(package, try_relative_path=False)
        self.modules = loader.modules_collection
        self.faults: list[str] = []
        self._internal = set(contents["internal"])
        self.entries = self._place(contents["pages"])
        self._paths = {entry.target.path for entry in self.entries}

    def _place(self, pages: dict) -> list[Entry]:
        """Each name once: where it is listed, or else at the first `*` that covers it."""
        wanted = []
        for page, settings in pages.items():
            for line in settings.get("names", ()):
                module, _, names = line.partition(": ")
                wanted += [(name, module, page) for name in names.split()]
        placed = {self._find(module, name).path for name, module, _ in wanted if name != "*"}
        entries = []
        for name, module, page in wanted:
            if name != "*":
                entries.append(Entry(name, module, page, self._find(module, name)))
                continue
            for export in self._exports(module):
                target = self._find(module, export)
                if target.path not in placed:
                    placed.add(target.path)
                    entries.append(Entry(export, module, page, target))
        return entries

    def _exports(self, path: str) -> list[str]:
        module = self.modules[path]
        names = module.exports
        if path == "meta_harness":  # Its `__all__` is computed.
            names = [name for name, source in module.imports.items() if source.startswith(path)]
        ours = [name for name in names if module.imports.get(name, path).startswith(PACKAGES)]
        return sorted(set(ours) - self._internal)

    def _find(self, module: str, name: str) -> griffe.Object:
        member = self.modules[module].members[name]
        return member.final_target if member.is_alias else member

    def render(self, page: str) -> list[str]:
        """The paragraphs for the names on a page."""
        paragraphs = []
        for entry in self.entries:
            if entry.page == page:
                paragraphs += [f"## {entry.name}", *self._entry(entry)]
        return [self.linked(paragraph, page) for paragraph in paragraphs if paragraph]

    def linked(self, paragraph: str, page: str) -> str:
        """Make a link of each piece of code that is the name of a public class, perhaps `| None`."""

        def link(match: re.Match[str]) -> str:
            found = [entry for entry in self.entries if entry.name == match["name"]]
            if len(found) > 1:
                found = [entry for entry in found if entry.page == page]
            if not found:
                return match[0]
            file = "" if found[0].page == page else f"{found[0].page}.md"
            return f"[{match[0]}]({file}#{found[0].name.lower()})"

        if "```" in paragraph:
            return paragraph
        return re.sub(
            r"(?<![\[*])`(?:(?:list|Sequence)\[)?(?P<name>[A-Z]\w+)\]?(?: \| None)?`", link, paragraph
        )

    def _entry(self, entry: Entry) -> Iterator[str]:
        target, doc = entry.target, Docstring(entry.target)
        if not doc.text:
            self._fault(target, "has no docstring")
        title = f"{entry.module}.{entry.name}"
        if target.is_function:
            yield _signature(title, target)
            yield from self._explanation(target, doc, _parameters(target))
        elif target.is_class:
            yield from self._class(title, target, doc)
        else:
            yield f"`{title}`"
            yield doc.text

    def _class(self, title: str, target: griffe.Class, doc: Docstring) -> Iterator[str]:
        members = self._members(target)
        constructor = members.get("__init__")
        parameters = []
        # griffe makes up the constructor of a dataclass, whose fields are listed instead.
        if constructor and constructor.lineno:
            parameters = _parameters(constructor)
            yield _signature(title, constructor)
        else:
            yield f"`{title}`"
        if not parameters:
            doc.attributes, doc.arguments = doc.arguments | doc.attributes, {}
        bases = [f"`{base.name}`" for base in target.resolved_bases if base.path in self._paths]
        if bases:
            doc.text += f"\n\nA kind of {' and '.join(bases)}."
        public = {name: member for name, member in members.items() if not name.startswith("_")}
        attributes = list(self._attributes(target, doc, public))
        yield from self._explanation(target, doc, parameters, attributes)

        methods = [(member, Docstring(member)) for member in public.values() if member.is_function]
        brief, full = [], []
        for method, method_doc in methods:
            if not method_doc.text:
                self._fault(method, "has no docstring")
            parameters = _parameters(method)
            explanation = list(filter(None, self._explanation(method, method_doc, parameters)))
            if len(explanation) == 1 and "\n\n" not in explanation[0]:
                call = f"{_prefix(method)}{method.name}({', '.join(_arguments(method))})"
                brief.append(_item(call, _result(method), method_doc.text))
            else:
                name = f"{target.name}.{method.name}"
                full += [f"### {name}", _signature(name, method), *explanation]
        yield _list("Methods", brief)
        yield from full

    def _members(self, target: griffe.Class) -> dict[str, griffe.Object]:
        """Its own, and those from bases that have no entry. A bare override is explained at the base."""
        members, explained = {}, set()
        for owner in reversed([target, *target.mro()]):
            if owner is not target and owner.path in self._paths:
                explained |= members.keys() | owner.members.keys()
                members.clear()
                continue
            for name, member in owner.members.items():
                if member.is_alias or {f"{owner.name}.{name}", f"{target.name}.{name}"} & self._internal:
                    members.pop(name, None)
                elif member.docstring or name == "__init__" or name not in explained:
                    members[name] = member
        return members

    def _attributes(self, target: griffe.Class, doc: Docstring, members: dict) -> Iterator[str]:
        """Every field and property, and those other attributes that are explained."""
        for name, text in doc.attributes.items():
            if name in members:
                continue
            # griffe does not see `self.a, self.b = a, b`.
            if any(f"self.{name}" in owner.source for owner in [target, *target.mro()]):
                yield _item(name, "", text)
            elif name not in target.all_members:
                self._fault(target, f"explains `{name}`, which it does not have")
        constructor = target.members.get("__init__")
        takes_fields = constructor is None or not constructor.lineno
        for name, member in members.items():
            if not member.is_attribute:
                continue
            text = doc.attributes.get(name) or Docstring(member).text
            is_declared = target.lineno <= member.lineno <= target.endlineno and _is_field(member)
            if "class-attribute" in member.labels and "instance-attribute" not in member.labels:
                text = doc.attributes.get(name, "")
            elif not text and (is_declared or "property" in member.labels):
                self._fault(member, "is not explained")
            if text:
                yield _item(name, _type_and_default(member, is_declared and takes_fields), text)

    def _explanation(
        self, target: griffe.Object, doc: Docstring, parameters: list, attributes: list[str] | None = None
    ) -> Iterator[str]:
        """A docstring needs no sections if it names the only parameter, or begins "As `another_method`"."""
        names = [parameter.name for parameter in parameters]
        is_brief = len(names) == 1 and f"`{names[0]}`" in doc.text
        if twin := re.match(r"As `(\w+)`", doc.text):
            is_brief = twin[1] in target.parent.members and not doc.arguments
        for name in names:
            if name not in doc.arguments and not is_brief:
                self._fault(target, f"does not explain the parameter `{name}`")
        for name in doc.arguments.keys() - names:
            self._fault(target, f"explains `{name}`, which it does not take")
        if target.is_function and doc.arguments and _result(target) and not doc.returns:
            self._fault(target, "does not say what it returns")

        yield doc.text
        explained = [parameter for parameter in parameters if parameter.name in doc.arguments]
        yield _list(
            "Parameters", [_item(p.name, _code(p.annotation), doc.arguments[p.name]) for p in explained]
        )
        yield _list("Attributes", attributes or [])
        if doc.returns:
            yield f"**Returns** {_result(target)}: {_one_line(doc.returns)}"
        yield _list("Raises", [f"- `{name}`: {_one_line(text)}" for name, text in doc.raises.items()])
        for example in doc.examples:
            yield example if "```" in example else f"```python\n{example}\n```"

    def _fault(self, target: griffe.Object, problem: str) -> None:
        name = target.path.removeprefix(f"{target.module.path}.")
        self.faults.append(f"{target.relative_package_filepath}:{target.lineno}: {name} {problem}")


def _is_field(attribute: griffe.Attribute) -> bool:
    """Whether it is declared in the body of its class, and not just assigned in a method."""
    return attribute.source.startswith(f"{attribute.name}:")


def _type_and_default(attribute: griffe.Attribute, is_field: bool) -> str:
    text = _code(attribute.annotation)
    default = str(attribute.value)
    if is_field and attribute.value is not None and not re.search(r"\w\(|lambda|^_", default):
        text += f", default `{default}`"
    return text


def _parameters(function: griffe.Function) -> list[griffe.Parameter]:
    return [parameter for parameter in function.parameters if parameter.name not in ("self", "cls")]


def _arguments(function: griffe.Function) -> list[str]:
    arguments: list[str] = []
    for parameter in _parameters(function):
        is_keyword = parameter.kind is griffe.ParameterKind.keyword_only
        if is_keyword and not any(earlier.startswith("*") for earlier in arguments):
            arguments.append("*")
        if parameter.kind in _STARS:
            arguments.append(_STARS[parameter.kind] + parameter.name)
        elif parameter.default is None:
            arguments.append(parameter.name)
        else:
            arguments.append(f"{parameter.name}={parameter.default}")
    return arguments


def _prefix(function: griffe.Function) -> str:
    if "async" in function.labels:
        return "await "
    if any(str(decorator.value).endswith("contextmanager") for decorator in function.decorators):
        return "with "
    return ""


def _signature(name: str, function: griffe.Function) -> str:
    opening, arguments = f"{_prefix(function)}{name}(", ", ".join(_arguments(function))
    if len(opening + arguments) >= LINE_LENGTH:
        arguments = f"\n{textwrap.indent(textwrap.fill(arguments, LINE_LENGTH - 4), '    ')}\n"
    return f"```python\n{opening}{arguments})\n```"


def _result(function: griffe.Function) -> str:
    returns = function.returns
    if _prefix(function) == "with " and isinstance(returns, griffe.ExprSubscript):
        returns = returns.slice
    return "" if str(returns) == "None" else _code(returns)


def _code(annotation: object) -> str:
    if annotation is None:
        return ""
    text = re.sub(r"Annotated\[(.+?), Field\(.*?\)\]", r"\1", str(annotation))
    return f"`{text}`"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _item(name: str, details: str, text: str) -> str:
    if details:
        details = f" ({details})"
    return f"- **`{name}`**{details}: {_one_line(text)}"


def _list(heading: str, items: list[str]) -> str:
    if not items:
        return ""
    return "\n".join([f"**{heading}**\n", *items])
