"""Tests of `gramgp report` and of the HTML and LaTeX that notebooks display."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from boosted_models import create_scorecard_model
from commands import get_error_message, invoke_command, write_table

import gramgp
from gramgp.cli.result_formatting import format_result
from gramgp.metrics.fit_diagnostics import MAX_CONFUSION_CLASSES, MAX_SCATTER_POINTS
from gramgp.runtime.boosting.boosted_ensemble import BoostedEnsemble

SMALL_BUDGET = {"seed": 1, "population": 60, "generations": 4, "jobs": 1}
OPTIONS = "--seed 1 --jobs 1 --set population=50 --set generations=3"
MARKUP_NAME = r"<img src=x> $\frac{ $ &amp; a_b % 温度"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


class Page(HTMLParser):
    """A parsed HTML page: its tags, its text, and the rows of each table by the table's id or class."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.tables, self._cells = [], "", {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        attribute_values = dict(attributes)
        assert attribute_values.get("src", "data:").startswith("data:")
        if tag == "table":
            self._rows = self.tables[attribute_values.get("id") or attribute_values["class"]] = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._cells = self._rows[-1]
            self._cells.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._cells[-1], self._cells = self._cells[-1].strip(), None

    def handle_data(self, text):
        self.text += text
        if self._cells:
            self._cells[-1] += text


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_report(directory="out", options=""):
    """Run `gramgp report` on `directory` and return the parsed page."""
    path = Path(directory, "report.html")
    assert invoke_command(f"report {directory} {options}").stdout == f"{path}\n"
    return Page(path.read_text("utf-8"))


def evolve_formula(**options):
    x = np.linspace(1, 2, 1000)
    write_table("table.csv", {MARKUP_NAME: x, "$y$": 3 / (x + 1)})
    problem = gramgp.parse(f"target `$y$`: real\nS -> const(0, 9) / (`{MARKUP_NAME}` + 1) | const(0, 9)")
    return gramgp.evolve(problem, "table.csv", holdout=0.2, **SMALL_BUDGET, **options)


def fit_rules(classes=(MARKUP_NAME, "low", "top"), **options):
    x = np.arange(20 * len(classes))
    table = {"x": x / 2, "kind": np.array(classes)[x // 20]}
    return gramgp.fit(table, "kind", task="classification", **SMALL_BUDGET, **options), table


def test_formula_report_has_mathml_and_charts_and_needs_no_table():
    result = evolve_formula(out="out")
    page, original_bytes = run_report(), Path("out/report.html").read_bytes()
    assert "mfrac" in page.tags and page.tags.count("img") == 5
    assert f"$y$=3{MARKUP_NAME}+1" in page.text and "800 training and 200 test rows" in page.text
    assert [row[0] for row in page.tables["front"][1:]] == [str(program.size) for program in result.front]
    Path("table.csv").unlink()
    run_report()
    assert Path("out/report.html").read_bytes() == original_bytes


def test_saved_prediction_sample_is_bounded():
    evolve_formula(out="out")
    training, test = json.loads(Path("out/run.json").read_bytes())["fit"]["scatters"]
    assert (len(training["actual"]), len(test["actual"])) == (MAX_SCATTER_POINTS, 200)
    assert test["predicted"] == pytest.approx(test["actual"])
    assert not set(test["actual"]) & set(training["actual"])


def test_confusion_matrix_matches_predict():
    result, table = fit_rules(out="out")
    page, predicted = run_report(), result.model.predict(table)
    assert str(result.model) in page.text and "--data FILE" in page.text
    (_, *classes), *rows = page.tables["confusion"]
    assert set(classes) == set(table["kind"])
    for actual, *counts in rows:
        assert counts == [str(((table["kind"] == actual) & (predicted == label)).sum()) for label in classes]


def test_report_describes_the_selected_size_instead_of_the_vote():
    result, table = fit_rules(out="out", experts=3)
    page, constant = run_report(options="--size 1"), result.get_model(size=1).predict(table)[0]
    assert "The run's own model is a vote of 3 experts" in " ".join(page.text.split())
    assert "experts" not in page.tables and page.tables["front"][1][-1].endswith("selected")
    (_, *classes), *rows = page.tables["confusion"]
    assert all(counts == [str(20 * (label == constant)) for label in classes] for _, *counts in rows)


def test_rare_classes_share_a_row():
    fit_rules([f"class {number}" for number in range(MAX_CONFUSION_CLASSES + 5)], out="out")
    _, *rows = run_report().tables["confusion"]
    assert len(rows) == MAX_CONFUSION_CLASSES + 1 and rows[-1][0] == "(other)"
    assert sum(map(int, rows[-1][1:])) == 5 * 20


def test_report_shows_expert_weights_and_production_weight_changes():
    result = gramgp.evolve("mux6", out="out", experts=3, bias="weighted", track_vote=True, **SMALL_BUDGET)
    page, weights = run_report(), result.vote.weights
    percentages = [f"{weight / sum(weights):.1%}" for weight in weights]
    assert [row[0] for row in page.tables["experts"][1:]] == percentages
    assert any(row[0] == "new" for row in page.tables["weight-changes"])
    [rule] = [rule for rule in result.grammar.rules if rule.name == "B"]
    probability = rule.productions[0].weight / sum(production.weight for production in rule.productions)
    assert ["20.0%", f"{probability:.1%}", "", "B -> B and B"] in page.tables["weight-changes"]


def test_reported_command_reproduces_the_run(monkeypatch):
    [first] = json.loads(invoke_command(f"run mux6 {OPTIONS} --out out --json").stdout)["runs"]
    [command] = re.findall(r"gramgp (run .*)", run_report().text)
    monkeypatch.chdir("out")
    assert json.loads(invoke_command(f"{command} --json").stdout)["runs"][0]["front"] == first["front"]


def test_multi_run_report_summarizes_variants_and_shows_the_best_run():
    command = f"run mux6 {OPTIONS} --runs 3 --vary bias=off,weighted --out out --json"
    output, page = json.loads(invoke_command(command).stdout), run_report()
    for row, summary in zip(page.tables["variants"][1:], output["summaries"], strict=True):
        assert summary["vary"] in row[0] and row[3].startswith(f"{summary['train_loss']['value']:.4g} ")
    losses = {row[0]: float(row[2]) for row in page.tables["runs"][1:]}
    assert len(losses) == 6 and "confusion" in page.tables
    assert losses[re.search(r"Best run by training loss: (\S+)", page.text)[1]] == min(losses.values())


def test_report_does_not_execute_user_code():
    Path("custom.py").write_text("def twice(x): return 2 * x\ndef score(program): return program(1.0)\n")
    Path("custom.gpg").write_text(
        'input x: real\nfn twice(x: real) -> real = python "custom.twice"\nS -> twice(S) | twice(x)\n'
        'maximize python "custom.score"\nminimize size\n'
    )
    invoke_command(f"run custom.gpg {OPTIONS} --out out")
    shutil.copytree("out", "copy/out")  # a module that is already imported would not run again
    Path("copy/custom.py").write_text("open('ran', 'w').close()")
    page = run_report("copy/out")
    assert page.tables["front"][:2] == [["size", "custom.score", "program"], ["2", "2", "twice(x)"]]
    assert not Path("ran").exists()


def test_user_text_is_escaped():
    problem = gramgp.parse('S -> "<script>$x$\\n" | "{S}</pre>"')
    result = gramgp.evolve(
        problem, fitness=lambda program: abs(len(str(program)) - 18), out="out", **SMALL_BUDGET
    )
    for page in (run_report(), Page(result._repr_html_()), Page(result.best._repr_html_())):
        assert "<script>$x$\n</pre>" in page.text and "script" not in page.tags
    assert result.best._repr_latex_() is None


def test_directory_without_a_finished_run_is_rejected():
    assert "not a directory" in get_error_message("report out")
    invoke_command(f"run mux6 {OPTIONS} --out all/out")
    assert f"did you mean {Path('all/out')}" in get_error_message("report all")
    Path("all/out/run.json").unlink()
    Path("all/out/checkpoint.zip").touch()
    assert "gramgp resume" in get_error_message("report all/out")


@pytest.mark.parametrize("name", ["run.json", "history.csv", "model.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"seed": "one"}', "generation,best_loss\n1\n"])
def test_error_names_the_corrupt_file(name, content):
    invoke_command(f"run mux6 {OPTIONS} --out out")
    Path("out", name).write_text(content)
    assert name in get_error_message("report out")


def test_notebook_shows_formulas_and_tables():
    result = evolve_formula()
    assert result._repr_latex_() == rf"$\displaystyle {result.model.export('latex').strip()}$"
    page = Page(result._repr_html_())
    assert "mfrac" in page.tags and page.tables["front"][-1][-1] == f"{result.best} recommended"
    rules, _ = fit_rules()
    assert str(rules.model) in Page(rules.model._repr_html_()).text
    assert rules.model._repr_latex_() is None


def test_program_is_typeset_with_the_functions_that_it_calls():
    problem = gramgp.parse("input x: real\nfn half(v: real) -> real = v / 2\nS -> half(x) | sqrt(S) - 1")
    assert gramgp.parse_program("sqrt(x) - 1", problem)._repr_latex_() == r"$\displaystyle \sqrt{x} - 1$"
    program = gramgp.parse_program("half(x)", problem)
    assert r"\text{half}\left(v\right) &= \frac{v}{2}" in program._repr_latex_()
    assert "half(v)=v2" in Page(program._repr_html_()).text


def test_logical_operators_are_typeset_and_conditionals_are_not():
    problem = gramgp.load("mux6")
    assert gramgp.parse_program("a0 and not d1", problem)._repr_latex_() == (
        r"$\displaystyle a_{0} \land \lnot d_{1}$"
    )
    assert "if(a0, d1, d0)" in Page(gramgp.parse_program("if(a0, d1, d0)", problem)._repr_html_()).text


@pytest.mark.skipif(BROWSER is None, reason="neither Chromium nor Chrome is on the PATH")
def test_report_fits_wide_and_narrow_viewports_and_makes_no_requests():
    from playwright.sync_api import sync_playwright

    evolve_formula(out="formula")
    fit_rules(out="vote", experts=3, bias="weighted")
    invoke_command(f"run mux6 {OPTIONS} --runs 2 --out multi_run")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True)
        events = []
        tab.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        tab.on("console", lambda message: events.append(message.text))
        for name in ("multi_run", "vote", "formula"):
            run_report(name)
            tab.goto(url := Path(name, "report.html").resolve().as_uri())
            tab.get_by_text("Problem", exact=True).click()
            assert "->" in tab.locator("details[open] pre").inner_text()
            assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            for width in (1300, 340):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert events == [url]
            events.clear()
        numerator, denominator = (element.bounding_box() for element in tab.locator("mfrac > *").all())
        assert numerator["y"] + numerator["height"] <= denominator["y"]
        assert tab.locator("mfrac mtext").text_content() == MARKUP_NAME


def test_vote_is_explained_in_the_summary_the_json_show_and_the_report():
    x, other = np.random.default_rng(0).random((2, 300))
    write_table("table.csv", {MARKUP_NAME: x, "other": other, "y": np.where(x + other / 4 > 0.6, "<b>", "a")})
    command = f"fit table.csv --target y {OPTIONS} --set experts=5 --set loss=log_loss --set holdout=0.3"
    summary = invoke_command(f"{command} --out out").stdout
    [record] = json.loads(invoke_command(f"{command} --json").stdout)["runs"]
    explanation, metrics = gramgp.load_result("out").explanation, record["class_metrics"][1]
    assert record["explanation"]["leading_share"] == explanation.leading_share
    assert (explanation.part, explanation.importance_rows) == ("test", 90)
    assert explanation.importances[0].name == MARKUP_NAME
    gains = [metrics["constant_loss"] - record[key]["test_loss"] for key in ("best", "vote")]
    assert explanation.leading_share == pytest.approx(gains[0] / gains[1])
    page = run_report()
    for text in (summary, invoke_command("show out").stdout, page.text):
        assert f"On the test rows, the recommended program alone achieves {gains[0] / gains[1]:.1%}" in text
        assert "rise in log_loss when an input is permuted, measured on 90 test rows" in text
    assert f"correct, AUC {metrics['auc']:.4f})\nthe class frequencies: training log_loss" in summary
    assert page.tables["inputs"][1][-1] == f"`{MARKUP_NAME}`" and "b" not in page.tags
    assert page.tables["curves"][1][1] == f"{metrics['auc']:.4f}"
    constant_page = run_report(options="--size 1")
    assert constant_page.tables["curves"][1][1] == "0.5000" and "inputs" not in constant_page.tables


@pytest.mark.parametrize("test_count", [0, 6])
def test_scorecard_is_displayed_as_the_tables_that_it_prints(test_count):
    model = create_scorecard_model(("no", "<b>"), test_count)
    page, lines = Page(model._repr_html_()), list(map(str.split, str(model).splitlines()))
    rows = page.tables.get("points", [])[1:]
    assert [" ".join(row).split() for row in rows] == lines[1 : test_count + 1] and len(rows) == test_count
    assert 'probability of y == "<b>" is' in page.text and "b" not in page.tags
    assert (["17", "95.0%"] in page.tables.get("totals compact", [])) == bool(test_count)


def test_boosted_run_predicts_all_rows_once_and_is_explained_everywhere(monkeypatch):
    x, other = np.random.default_rng(0).random((2, 700))
    table = {MARKUP_NAME: x, "other": other, "y": np.where(x + other / 4 > 0.6, "<b>", "a")}
    row_counts, compute_scores = [], BoostedEnsemble.compute_scores

    def record_rows(self, inputs, row_count):
        row_counts.extend([row_count] * (self.expert_count > 1))
        return compute_scores(self, inputs, row_count)

    monkeypatch.setattr(BoostedEnsemble, "compute_scores", record_rows)
    result = gramgp.fit(table, "y", model="ensemble", seed=1, jobs=1, generations=1, holdout=0.2, out="out")
    assert row_counts.count(result.row_counts[0]) == 1
    assert result.explanation == gramgp.load_result("out").explanation
    assert result.explanation.importances[0].name == MARKUP_NAME
    pages = run_report(), Page(result._repr_html_())
    for text in (
        format_result(result, True),
        invoke_command("show out").stdout,
        *(page.text for page in pages),
    ):
        assert "A boosted ensemble of" in text and "log-odds of" in text
        assert f"alone achieves {result.explanation.leading_share:.1%}" in text
    assert all(page.tables["inputs"][1][-1] == f"`{MARKUP_NAME}`" and "b" not in page.tags for page in pages)
    assert "curves" in run_report(options=f"--size {result.best.size}").tables
