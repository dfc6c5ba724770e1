"""Write the reference pages in this folder. With `--check`, only say whether they are current.

It exits with 1 if a public name, parameter or option is not explained, or if a checked page is stale.
"""

import argparse
import gc
import sys
import tomllib
from pathlib import Path

import table_pages
from api_pages import Api, Docstring

FOLDER = Path(__file__).resolve().parent
NOTICE = "<!-- `make docs` writes this page from the source. Edit the docstrings, or contents.toml. -->"


def generate() -> tuple[dict[str, str], list[str]]:
    """The text of each page by its file's name, and what the source leaves unexplained."""
    contents = tomllib.loads((FOLDER / "contents.toml").read_text(encoding="utf-8"))
    api = Api(FOLDER.parent.parent, contents)
    tables = {
        "leaves": table_pages.leaves(contents["leaf_parameters"], api.faults),
        "nodes": table_pages.nodes(),
        "cli": table_pages.commands(api.faults),
    }
    pages, index = {}, []
    for page, settings in contents["pages"].items():
        paragraphs = [f"# {settings['title']}", settings["about"]]
        if module := settings.get("module_docstring"):
            paragraphs.append(Docstring(api.modules[module]).text)
        body = [*tables.get(page, ()), *api.render(page)]
        names = [paragraph.removeprefix("## ") for paragraph in body if paragraph.startswith("## ")]
        if settings.get("names") and not module:
            paragraphs.append(" · ".join(f"[{name}](#{name.lower()})" for name in names))
        pages[f"{page}.md"] = _page(paragraphs + body)
        index.append((f"[{settings['title']}]({page}.md)", settings["about"]))
    about = (
        "Every public name, leaf, node and command. What these pages do not list may change without notice."
    )
    pages["README.md"] = _page(["# Reference", about, table_pages.table(["Page", "Holds"], index)])
    return pages, api.faults


def _page(paragraphs: list[str]) -> str:
    return "\n\n".join([NOTICE, *paragraphs]) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    only_checks = parser.parse_args().check
    gc.disable()  # Nothing here makes garbage, and looking for some would double the time.
    pages, faults = generate()
    written = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    for name in sorted(pages.keys() | written.keys()):
        if pages.get(name) == written.get(name):
            continue
        if only_checks:
            faults.append(f"docs/reference/{name} is stale; run `make docs`")
        elif name in pages:
            (FOLDER / name).write_text(pages[name], encoding="utf-8", newline="\n")
        else:
            (FOLDER / name).unlink()
    for fault in dict.fromkeys(faults):
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
