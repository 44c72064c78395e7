"""The manual's examples run and print what it quotes. A page's blocks run in order, in an empty directory.

- A block whose first line is a comment of just a file name is saved as that file.
- `python` is executed. A comment after a `print` is a line that it must print.
- `gpg` must parse.
- `sh` has one command per line, each of which must succeed.
- `console` is `$ command` with its output. Spacing and timings are not compared, and `...` is anything.
"""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import attrs
import pytest
from commands import invoke_command

import gramgp
from gramgp.dsl.ast.problem import Source
from gramgp.dsl.config.settings import Settings
from gramgp.dsl.printing.formatter import format_source

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("spec/*.md"))]
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
# Blocks that are skipped: the installs that CI starts with, benchmarks, SLURM, and editors' set-up.
SKIPPED_BLOCKS = re.compile(r"python3 -m venv|python -m benchmarks|SLURMCluster|\A```(lua|toml|elisp)\n")
# Synopses, messages and file formats. The tests of the language, BNF and models read those that are input.
QUOTED_LANGUAGES = ("text", "json", "bnf", "gpg wrong")


class PageRunner(ExitStack):
    """Runs the code blocks of one page, in a shared namespace."""

    def __init__(self, capsys):
        super().__init__()
        self.capsys, self.namespace = capsys, {"__name__": "page"}

    def __exit__(self, *error):
        for path in Path().glob("*.py"):  # the next page may have a module of the same name
            sys.modules.pop(path.stem, None)
        return super().__exit__(*error)

    def run_block(self, language, text):
        if match := re.match(r"# ([\w/-]+\.\w+)\n", text):
            Path(match[1]).write_text(text, "utf-8")
        if language not in QUOTED_LANGUAGES:
            actions = {
                "python": self.run_python,
                "gpg": gramgp.parse,
                "sh": self.run_shell,
                "console": self.run_console,
            }
            assert language in actions, f"this block needs a language that can be run:\n{text}"
            actions[language](text)

    def run_python(self, text):
        exec(text, self.namespace)
        printed = self.capsys.readouterr().out.splitlines()
        for expected in re.findall(r"^print\(.*\)  # (.*)", text, re.MULTILINE):
            assert expected in printed

    def run_shell(self, text):
        for line in text.splitlines():
            self.run_command(line)

    def run_console(self, text):
        assert text.startswith("$ ")
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, expected = step.partition("\n")
            output = self.run_command(line, 2 if "error:" in expected else 0)
            pattern = ".*".join(re.escape(part.strip()) for part in normalize_output(expected).split("..."))
            assert re.fullmatch(pattern, normalize_output(output)), f"$ {line}\n{output}"

    def run_command(self, line, status=0):
        program, *arguments = shlex.split(line, comments=True)
        if program == "gramgp":
            return invoke_command(shlex.join(arguments), status).output
        if program == "dask" and arguments.pop() == "&":
            server = subprocess.Popen([sys.executable, "-m", "dask", *arguments], stderr=subprocess.DEVNULL)
            self.callback(server.wait)
            self.callback(server.terminate)
            return ""
        return subprocess.check_output([program, *arguments], encoding="utf-8", timeout=120)


def normalize_output(output):
    """Return `output` without timings, progress lines and compile notes, and with single spaces."""
    output = re.sub(
        r"^(note: compiling|compiling function|(run .*: )?generation \d).*", "", output, flags=re.MULTILINE
    )
    return " ".join(re.sub(r"[\d.e-]+ s\b", "some s", output).split())


def list_code_blocks(page):
    matches = BLOCK.finditer(page.read_text("utf-8"))
    return [match.groups() for match in matches if not SKIPPED_BLOCKS.search(match[0])]


@pytest.mark.parametrize("page", list(filter(list_code_blocks, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with PageRunner(capsys) as runner:
        for language, text in list_code_blocks(page):
            runner.run_block(language, text)


def test_grammars_are_formatted():
    for page in PAGES:
        if page.stem not in ("editor", "bnf"):  # these show what `fmt` is given, and what `import` writes
            for text in (text for language, text in list_code_blocks(page) if language == "gpg"):
                assert format_source(Source(text)) == text, page.name


def test_the_settings_page_matches_the_settings_class():
    rows = [
        f"| `{field.name}` | {field.metadata['meaning']} | {field.metadata['domain'].description} |"
        for field in attrs.fields(Settings)
    ]
    assert "---|\n" + "\n".join(rows) + "\n\n" in (ROOT / "docs/settings.md").read_text("utf-8")


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(([^)#]*\.md)", PAGES[0].read_text("utf-8"))
    assert {ROOT / path for path in listed} == {*PAGES[1:], ROOT / "CHANGELOG.md"}


def test_link_targets_exist():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, page.name
