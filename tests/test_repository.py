"""The package's file lists, the generated tables and the list of benchmarks agree with the source tree."""

import runpy
import sys
import tomllib
from pathlib import Path

from gramgp.grammars import list_bundled_tables

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]


def test_a_wheel_holds_every_source_and_data_file():
    packages, packaged_files, files = set(), set(), set()
    for root_package, directory_name in SETUPTOOLS["package-dir"].items():
        source_directory = ROOT / directory_name
        files |= {path for path in source_directory.rglob("[!.]*.*") if path.suffix != ".pyc"}
        for directory in {path.parent for path in source_directory.rglob("*.py")}:
            packages.add(".".join([root_package, *directory.relative_to(source_directory).parts]))
            for pattern in ("*.py", *SETUPTOOLS["package-data"]["*"]):
                packaged_files.update(directory.glob(pattern))
    assert packages == set(SETUPTOOLS["packages"])
    assert files - packaged_files == set()


def test_the_script_rebuilds_the_bundled_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["generate_tables.py", str(tmp_path)])
    runpy.run_path(ROOT / "scripts" / "generate_tables.py", run_name="__main__")
    expected = {name: path.read_text("utf-8") for name, path in list_bundled_tables().items()}
    assert {path.stem: path.read_text("utf-8") for path in tmp_path.iterdir()} == expected


def test_every_benchmark_is_run_by_the_main_command_and_cited_by_the_manual():
    runner = (ROOT / "benchmarks" / "__main__.py").read_text("utf-8")
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    paths = [path for group in ("speed", "quality") for path in ROOT.glob(f"benchmarks/{group}/[!_]*.py")]
    names = [f"{path.parent.name}.{path.stem}" for path in paths]
    assert names and [name for name in names if f'"{name}"' not in runner or name not in manual] == []
