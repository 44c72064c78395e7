"""Redraw docs/picture.png: the tops of the reports on the README's `fit` commands, side by side.

It needs the `test` extra, and Chromium on the PATH or from `playwright install chromium`.
"""

import argparse
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from gramgp.cli import main as run_command

ROOT = Path(__file__).resolve().parents[1]
REPORT_WIDTH, BOTTOM_MARGIN = 680, 14  # in CSS pixels


def write_reports() -> list[Path]:
    """Run each `gramgp fit` that the README quotes in the working directory, and return their reports."""
    reports = []
    for line in re.findall(r"^\$ gramgp (fit .*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE):
        arguments = shlex.split(line)
        table_name = arguments[1]
        run_command([*arguments, "--out", table_name], standalone_mode=False)
        run_command(["report", table_name], standalone_mode=False)
        reports.append(Path(table_name, "report.html"))
    return reports


def draw_reports(reports: list[Path], output: Path) -> None:
    """Save a screenshot of `reports`, each down to its first row of charts. Their paths must be relative."""
    style = f"flex: none; width: {REPORT_WIDTH}px; border: 0"
    frames = "".join(f'<iframe src="{path.as_posix()}" style="{style}"></iframe>' for path in reports)
    page_path = Path("picture.html").resolve()
    page_path.write_text(f'<!DOCTYPE html><body style="display: flex; margin: 0">{frames}', "utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": REPORT_WIDTH * len(reports), "height": 1000}, offline=True)
        page.goto(page_path.as_uri())
        for frame in page.locator("iframe").all():
            chart = frame.content_frame.locator("figure").first
            bottom = chart.evaluate("chart => chart.getBoundingClientRect().bottom")
            frame.evaluate("(frame, height) => frame.height = height", round(bottom) + BOTTOM_MARGIN)
        page.locator("body").screenshot(path=output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=ROOT / "docs" / "picture.png")
    output = parser.parse_args().output.resolve()
    with TemporaryDirectory() as directory, chdir(directory):
        draw_reports(write_reports(), output)


if __name__ == "__main__":
    main()
