"""XML as elements that know their lines and comments. A DTD is refused, so no entity is ever expanded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat
from xml.sax.saxutils import escape

from bt_harness.errors import InputError
from bt_harness.files import read_text
from bt_harness.spec.model import MAX_BYTES, MAX_DEPTH, MAX_NODES

_MARKUP = re.compile(r"""<!--(.*?)(?:-->|\Z)|<\w(?:[^<>"']++|"[^"]*+"?|'[^']*+'?)*+""", re.DOTALL)
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#[0-9]+|#x[0-9a-fA-F]+);)")
_ESCAPES = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list[Element] = field(default_factory=list)
    comments: tuple[str, ...] = ()
    """The lines of the comments before it."""
    text: str = ""
    file: str = "<xml>"
    line: int = 1

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def refuse(self, message: str) -> NoReturn:
        raise InputError(f"{self.place}: {message}", context={"file": self.file, "line": self.line})

    def walk(self) -> Iterator[Element]:
        yield self
        for child in self.children:
            yield from child.walk()


def read_document(source: str | Path) -> Element:
    """The root. Comments that no element follows join the root's own."""
    if isinstance(source, Path):
        return _Reader(str(source)).read(read_text(source, MAX_BYTES))
    if "<" not in source:
        raise InputError("a string is read as XML text; to read a file, pass a Path")
    return _Reader("<xml>").read(source)


class _Reader:
    def __init__(self, file: str) -> None:
        self.open = [Element("", file=file)]
        self.comments: list[str] = []
        self.count = self.blank_lines = 0
        self.parser = parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda tag: self.open.pop()
        parser.CharacterDataHandler, parser.CommentHandler = self._text, self._comment
        parser.StartDoctypeDeclHandler = lambda *_: self._here().refuse("a DOCTYPE is not allowed; remove it")
        parser.buffer_text = True

    def read(self, text: str) -> Element:
        if len(text) > MAX_BYTES:
            self.open[0].refuse(f"a document may be at most {MAX_BYTES:,} characters long")
        body = text.lstrip("\ufeff \t\r\n")
        self.blank_lines = text.count("\n", 0, len(text) - len(body))
        try:
            self.parser.Parse(_MARKUP.sub(_made_strict, body), True)
        except UnicodeEncodeError:
            self.open[0].refuse("this holds half of a surrogate pair, which is not text")
        except expat.ExpatError as error:
            self._here().refuse(f"this is not well-formed XML: {expat.ErrorString(error.code)}")
        root = self.open[0].children[0]
        root.comments += tuple(self.comments)
        if root.tag != "root":
            root.refuse(f"a BehaviorTree.CPP file starts with <root>, not <{root.tag}>")
        if (version := root.attributes.get("BTCPP_format", "4")) != "4":
            advice = "leave BTCPP_format out of a version 3 file, which is then converted"
            root.refuse(f"this is format {version}, and not 4; {advice}")
        return root

    def _here(self, tag: str = "") -> Element:
        return Element(tag, file=self.open[0].file, line=self.parser.CurrentLineNumber + self.blank_lines)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        element = self._here(tag)
        element.attributes = attributes
        element.comments = tuple(self.comments)
        self.comments = []
        self.count += 1
        if self.count > MAX_NODES or len(self.open) > MAX_DEPTH:
            element.refuse(f"a document may have at most {MAX_NODES:,} elements, {MAX_DEPTH} levels deep")
        self.open[-1].children.append(element)
        self.open.append(element)

    def _text(self, text: str) -> None:
        self.open[-1].text += text.strip()

    def _comment(self, text: str) -> None:
        self.comments += [line.strip() for line in text.strip().splitlines()]


def _made_strict(markup: re.Match[str]) -> str:
    """BehaviorTree.CPP's parser lets `a < b && c` stand in an attribute, and `--` in a comment."""
    if markup[1] is not None:
        return f"<!--{_as_comment(markup[1])} -->" if markup[0].endswith("-->") else markup[0]
    return "<" + _BARE_AMPERSAND.sub("&amp;", markup[0][1:]).replace("<", "&lt;")


def _as_comment(text: str) -> str:
    return re.sub("-(?=-)", "- ", NOT_IN_XML.sub(" ", text))


def write_document(root: Element) -> str:
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *_lines(root, "")]) + "\n"


def _lines(element: Element, indent: str) -> Iterator[str]:
    if element.comments:
        comment = f"\n{indent}     ".join(element.comments)
        yield re.sub(" +\n", "\n", f"{indent}<!-- {_as_comment(comment)} -->")
    attributes = "".join(f' {name}="{escape(value, _ESCAPES)}"' for name, value in element.attributes.items())
    if not element.children:
        yield f"{indent}<{element.tag}{attributes}/>"
        return
    yield f"{indent}<{element.tag}{attributes}>"
    for child in element.children:
        yield from _lines(child, indent + "  ")
    yield f"{indent}</{element.tag}>"
