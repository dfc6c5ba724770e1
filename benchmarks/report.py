"""How long the report of a large run takes to write, and to open in Chromium.

python benchmarks/report.py RUN_DIR [CANDIDATES]

It first searches until RUN_DIR holds that many candidates, which takes minutes. It needs the `dev` extra.
"""

import shutil
import statistics
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from meta_harness import Budget, demo, optimize
from meta_harness.datasets.cases import answered_right
from meta_harness.report import render_report
from meta_harness.store import open_run

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def candidates_in(folder):
    if not folder.exists():
        return 0
    with open_run(folder) as run:
        return sum(run.status_counts().values())


def search(folder, candidates):
    def stop_at_enough(progress):
        if progress.proposals >= candidates:
            raise KeyboardInterrupt

    cases = demo.make_cases(240, 0)
    splits = {"train": cases[:40], "validation": cases[40:]}
    options = {"minimize": "size", "max_nodes": 30, "budget": Budget(evaluations=10**9)}
    optimize(demo.SPEC, answered_right, run_dir=folder, on_progress=stop_at_enough, **splits, **options)


def main(folder, candidates=100_000):
    folder = Path(folder).resolve()
    if candidates_in(folder) < int(candidates):
        search(folder, int(candidates))
    began = time.perf_counter()
    size = (folder / "report.html").write_bytes(render_report(folder).encode())
    print(f"{candidates_in(folder):,} candidates: {size / 1e6:.2f} MB in {time.perf_counter() - began:.1f} s")
    with sync_playwright() as playwright:
        path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser, seconds = playwright.chromium.launch(executable_path=path), []
        for _ in range(5):
            with browser.new_page() as page:
                page.goto((folder / "report.html").as_uri())
                seconds.append(page.evaluate(PAINTED) / 1000)
    print(f"opened and painted in {statistics.median(seconds):.2f} s; slowest of 5: {max(seconds):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
