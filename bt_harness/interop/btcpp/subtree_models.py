"""A `<SubTree>` of `<TreeNodesModel>`, as hints on its tree: `model.1="input_port" model.1.name="goal"`."""

from __future__ import annotations

import re

from bt_harness.interop.btcpp.declarations import DIRECTIONS
from bt_harness.interop.btcpp.document import Element

MODEL_HINT = re.compile(r"model(?:\.(\d+))?(?:\.(.+))?")


def model_hints(model: Element | None) -> dict[str, str]:
    if model is None:
        return {}
    hints = {"model": model.tag} | {
        f"model.{key}": text for key, text in model.attributes.items() if key != "ID"
    }
    ports = [port for port in model.children if port.tag in DIRECTIONS]
    for number, port in enumerate(ports, 1):
        hints[f"model.{number}"] = port.tag
        hints |= {f"model.{number}.{key}": text for key, text in port.attributes.items()}
    return hints


def model_in(hints: dict[str, str], name: str) -> Element | None:
    if hints.get("model") != "SubTree":
        return None
    model = Element("SubTree", {"ID": name})
    parts: dict[str | None, Element] = {None: model}
    for key, text in hints.items():
        if found := MODEL_HINT.fullmatch(key):
            number, attribute = found.groups()
            if attribute and number in parts:
                parts[number].attributes[attribute] = text
            elif number and text in DIRECTIONS:
                parts[number] = Element(text)
                model.children.append(parts[number])
    return model


def defaults_of(model: Element | None) -> dict[str, str]:
    """What each port is given if a `<SubTree>` leaves it out. A port with "" must be given."""
    ports = [port.attributes for port in model.children] if model else []
    return {port["name"]: port.get("default", "") for port in ports if port.get("name")}
