"""End-to-end tests of `gramgp lsp`, through a pygls client on its standard input and output."""

import asyncio
import sys
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path

import pytest
from commands import get_error_message
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from pygls.uris import to_fs_path

GRAMMAR = """\
input `temp (K)`: real in 250..600, conc: real, wet: bool
target rate: real
type Unit
fn hill(x: real, conc: real) -> real = x / (conc + x)
let twice = 2 * conc

Rate -> <3> hill(Rate, K) | square(`temp (K)`) | twice
K    -> integer(0, 9)  # a count
Rate -> <5> K * conc
set population = 50, bias = off
"""
CURSOR = "‸"
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Editor:
    """An LSP client with one open file. Requests are made at the position of `CURSOR` in its text."""

    def __init__(self, runner, directory, encoding):
        self.runner, self.directory, self.encoding = runner, directory, encoding
        self.client, self.published, self.versions = LanguageClient("test", "1"), asyncio.Queue(), count(1)

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def receive_diagnostics(params):
            self.published.put_nowait(params)

        runner.run(self.client.start_io(sys.executable, "-m", "gramgp", "lsp", cwd=directory))
        general = types.GeneralClientCapabilities(position_encodings=[encoding])
        response = self.send_message(
            "initialize_async", types.InitializeParams(types.ClientCapabilities(general=general))
        )
        self.legend = response.capabilities.semantic_tokens_provider.legend.token_types
        self.send_message("initialized", types.InitializedParams())

    def send_message(self, method, params):
        async def send():
            reply = getattr(self.client, method)(params)
            return reply and await asyncio.wait_for(reply, 30)

        return self.runner.run(send())

    def open_file(self, text):
        codec, unit_size = CODECS[self.encoding]
        before = text.partition(CURSOR)[0].split("\n")
        self.cursor = types.Position(len(before) - 1, len(before[-1].encode(codec)) // unit_size)
        self.text, self.version = text.replace(CURSOR, ""), next(self.versions)
        self.file = types.TextDocumentIdentifier((self.directory / "a b.gpg").as_uri())
        item = types.TextDocumentItem(self.file.uri, "gramgp", self.version, self.text)
        self.send_message("text_document_did_open", types.DidOpenTextDocumentParams(item))
        return self

    def change_text(self, text):
        self.text, self.version = text, next(self.versions)
        file = types.VersionedTextDocumentIdentifier(self.version, self.file.uri)
        changes = [types.TextDocumentContentChangeWholeDocument(text)]
        self.send_message("text_document_did_change", types.DidChangeTextDocumentParams(file, changes))
        return self

    def close_file(self):
        self.version = None
        self.send_message("text_document_did_close", types.DidCloseTextDocumentParams(self.file))
        return self

    def slice_line(self, line, start, end):
        codec, unit_size = CODECS[self.encoding]
        return self.text.split("\n")[line].encode(codec)[start * unit_size : end * unit_size].decode(codec)

    def get_range_text(self, range_):
        assert range_.start.line == range_.end.line
        return self.slice_line(range_.start.line, range_.start.character, range_.end.character)

    def wait_for_diagnostics(self):
        while (
            response := self.runner.run(asyncio.wait_for(self.published.get(), 30))
        ).version != self.version:
            pass
        return [
            (self.get_range_text(item.range), item.severity, item.message) for item in response.diagnostics
        ]

    def get_hover(self):
        response = self.send_message("text_document_hover_async", types.HoverParams(self.file, self.cursor))
        return response and response.contents.value

    def get_definitions(self):
        return (
            self.send_message(
                "text_document_definition_async", types.DefinitionParams(self.file, self.cursor)
            )
            or []
        )

    def get_completions(self):
        items = self.send_message(
            "text_document_completion_async", types.CompletionParams(self.file, self.cursor)
        )
        return {item.label: item for item in items}

    def get_semantic_tokens(self):
        data = self.send_message(
            "text_document_semantic_tokens_full_async", types.SemanticTokensParams(self.file)
        ).data
        line = start = end = 0
        for line_delta, column_delta, length, type_, _ in zip(*[iter(data)] * 5, strict=True):
            line, start = line + line_delta, column_delta + (0 if line_delta else start)
            assert length > 0 and (line_delta or start >= end)
            yield self.slice_line(line, start, end := start + length), self.legend[type_]

    def get_formatting_edits(self):
        params = types.DocumentFormattingParams(self.file, types.FormattingOptions(4, True))
        return list(self.send_message("text_document_formatting_async", params))


@contextmanager
def start_editor(directory, encoding):
    with asyncio.Runner() as runner:
        editor = Editor(runner, directory, encoding)
        try:
            yield editor
        finally:
            editor.send_message("shutdown_async", None)
            editor.send_message("exit", None)
            runner.run(asyncio.wait_for(editor.client.stop(), 30))


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    with start_editor(tmp_path_factory.mktemp("lsp"), "utf-16") as editor:
        yield editor


def insert_cursor(snippet, text=GRAMMAR):
    """Return `text` with the cursor that `snippet` marks. The snippet must occur exactly once."""
    assert text.count(snippet.replace(CURSOR, "")) == 1
    return text.replace(snippet.replace(CURSOR, ""), snippet)


def test_diagnostics_are_updated_after_every_change(editor):
    error, warning = editor.open_file("input x: real\nE -> x + Term\nTrem -> x * x\n").wait_for_diagnostics()
    assert error == ("Term", 1, "there is no rule, `let` or input named `Term`\nfix: did you mean `Trem`?")
    assert warning[:2] == ("Trem", 2)
    assert editor.change_text("input x: real\nE -> x + Term\nTerm -> x * x\n").wait_for_diagnostics() == []
    assert editor.change_text("\ufeffE -> (1\r\n").wait_for_diagnostics()[0][:2] == ("(", 1)
    assert editor.close_file().wait_for_diagnostics() == []


def test_rule_hover_shows_type_and_probabilities(editor):
    assert editor.open_file(insert_cursor("K    -‸>")).get_hover() is None
    assert editor.open_file(insert_cursor("‸Rate -> <3>")).get_hover().splitlines()[1:-1] == [
        "Rate: real",
        "    30%  hill(Rate, K)",
        "    10%  square(`temp (K)`)",
        "    10%  twice",
        "    50%  K * conc",
    ]


@pytest.mark.parametrize(
    ("snippet", "expected"),
    [
        ("<‸3>", "This alternative is `real` and has weight 3 of 10: 30%."),
        ("<5> K ‸* conc", "weight 5 of 10: 50%"),
        ("Rate, K‸)", "K: int"),
        ("(`te‸mp (K)`", "input `temp (K)`: real in 250..600"),
        ("| tw‸ice", "let twice: real = 2 * conc"),
        ("> ‸hill", "fn hill(x: real, conc: real) -> real = x / (conc + x)"),
        ("(‸conc + x", "\nconc: real\n"),
        ("‸square", "fn square(x: real) -> real = x * x"),
        ("‸integer", "two integers"),
        ("‸population", "programs in a generation"),
    ],
)
@pytest.mark.parametrize(
    "invalid_suffix", ["", "F -> (1 +\nlet y = nothing\n" * 40], ids=["valid", "invalid"]
)
def test_hover_describes_the_token_despite_errors_elsewhere(editor, snippet, expected, invalid_suffix):
    assert expected in editor.open_file(insert_cursor(snippet) + invalid_suffix).get_hover()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("target y: real\nE -> ‸pi", "constant π"),
        ("fn f(a: real) -> real = a * ‸pi\nE -> f(1)", "constant π"),
        ("input pi: int\nE -> ‸pi", "input pi: int"),
    ],
)
def test_pi_is_described_and_completed(editor, text, expected):
    assert expected in editor.open_file(text).get_hover()
    assert {"pi", "asin"} <= editor.get_completions().keys()


def test_hover_omits_probabilities_if_an_alternative_is_invalid(editor):
    assert "%" not in editor.open_file("E -> 1 | ‸E + 2\nE -> <9> 3 *").get_hover()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (insert_cursor("(‸Rate"), [(6, 0), (8, 0)]),
        (insert_cursor("K * conc‸"), [(0, 36)]),
        (insert_cursor("(‸conc + x"), [(3, 17)]),
        (insert_cursor("> ‸hill"), [(3, 3)]),
        (insert_cursor("‸integer"), []),
        ("let a: ‸T = python 'm.a'\ntype T", [(1, 5)]),
        ("input sin: real\nE -> ‸sin(sin)", []),
        ('S -> "{{a}}{‸A}"\nA -> "a" |', [(1, 0)]),
        ("S -> (‸start +\nstart -> 1", [(1, 0)]),
    ],
)
def test_definition_locations(editor, text, expected):
    starts = [location.range.start for location in editor.open_file(text).get_definitions()]
    assert [(start.line, start.character) for start in starts] == expected


def test_prelude_function_is_located_in_the_prelude(editor):
    (location,) = editor.open_file(insert_cursor("‸square")).get_definitions()
    lines = Path(to_fs_path(location.uri)).read_text("utf-8").splitlines()
    assert lines[location.range.start.line].startswith("fn square(")


@pytest.mark.parametrize(
    ("line", "expected", "unexpected"),
    [
        ("‸", {"input", "minimize", "Rate"}, {"conc", "sin"}),
        ("K -> 1 + co‸", {"conc", "const", "K", "twice", "hill", "pdiv", "if", "`temp (K)`"}, {"x", "rate"}),
        ("K -> max(\n  ‸", {"conc", "K"}, {"input"}),
        ("let y = ‸", {"conc", "hill"}, {"K", "const"}),
        ("fn f(a: real) -> real = ‸", {"a", "hill"}, {"x", "conc", "K"}),
        ("fn f(a: real) -> ‸", {"real", "Unit"}, {"a"}),
        ("input z: r‸", {"real", "bool"}, {"Rate"}),
        ("K -> column(‸", {"real"}, {"K"}),
        ("set elites = 1, ‸", {"max_depth"}, {"K"}),
        ("set selection = ‸", {"lexicase"}, {"max_depth"}),
        ("minimize ‸", {"size", "python"}, {"K"}),
        ('T -> "a{K}{‸}"', {"K", "integer"}, {"input"}),
    ],
)
def test_completions_depend_on_context(editor, line, expected, unexpected):
    labels = editor.open_file(f"{GRAMMAR}{line}\nLast -> 1").get_completions().keys()
    assert expected <= labels
    assert not unexpected & labels


@pytest.mark.parametrize(
    "line", ["# K‸", 'T -> "K‸"', 'T -> "{{‸"', 'data "{‸"', "let ‸", "fn f(‸", "K -> 1‸", "K -> `conc`‸"]
)
def test_contexts_without_completions(editor, line):
    assert editor.open_file(GRAMMAR + line).get_completions() == {}


@pytest.mark.parametrize("prefix", ["te‸", "`te‸", "`temp (‸`", "‸"])
def test_completion_replaces_the_typed_prefix(editor, prefix):
    edit = editor.open_file(f"{GRAMMAR}K -> 1 + {prefix} | `conc`").get_completions()["`temp (K)`"].text_edit
    assert (editor.get_range_text(edit.range), edit.new_text) == (prefix.replace(CURSOR, ""), "`temp (K)`")


def test_semantic_token_types(editor):
    text = 'fn f(a: int) -> int = a\nstart -> <2> "x{f(y)}{start}" # c\nset bias = off +'
    assert " ".join(
        f"{token}:{type_}"
        for token, type_ in editor.open_file(text).get_semantic_tokens()
        if type_ != "operator"
    ) == (
        "fn:keyword f:function a:parameter int:type int:type a:parameter "
        'start:class 2:number "x{:string f:function y:variable }{:string start:class }":string # c:comment '
        "set:keyword bias:property off:enumMember"
    )


KNOWLEDGE = """\
input x: real [km/h] in 0..9, per: category
input T: real [degC]
target y: real [m/s]
sigma error
param gain, uses [?] in 0..inf per per
require increasing in x
E -> gain * x + uses * T
"""


@pytest.mark.parametrize(
    ("snippet", "expected"),
    [
        ("increasing in ‸x", "input x: real [km/h] in 0..9"),
        ("[km‸/h]", "1 `km/h` is 0.277778 `m/s`."),
        ("[deg‸C]", "`1 * v + 273.15` in `K`"),
        ("[‸?]", "whatever unit fits"),
        ("+ ‸uses", "param uses [?] in 0..inf per per"),
        ("inf ‸per", "a value for each level"),
        ("per ‸per", "input per: category"),
        ("‸increasing", "never falls"),
        ("‸sigma", "standard deviation"),
    ],
)
def test_hover_describes_prior_knowledge(editor, snippet, expected):
    assert expected in editor.open_file(insert_cursor(snippet, KNOWLEDGE)).get_hover()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("require ‸", {"increasing", "decreasing", "output", "uses"}),
        ("require output ‸", {"in"}),
        ("require output in ‸", set()),
        ("require decreasing in ‸", {"x", "per", "T"}),
        ("require uses x, ‸", {"x", "per", "T"}),
        ("param a, ‸", set()),
        ("param a [m] ‸", {"in", "per"}),
        ("param a in 0..1 ‸", {"per"}),
        ("param a per ‸", {"x", "per", "T"}),
        ("E -> 2 [k‸]", {"km/h", "degC", "m/s", "?", "kg", "m", "s", "A", "K", "mol", "cd"}),
    ],
)
def test_completions_of_prior_knowledge(editor, line, expected):
    assert editor.open_file(KNOWLEDGE + line).get_completions().keys() == expected


def test_param_is_completed_located_and_highlighted(editor):
    assert "gain" in editor.open_file(KNOWLEDGE + "let a = ‸").get_completions()
    (location,) = editor.open_file(insert_cursor("-> ‸gain", KNOWLEDGE)).get_definitions()
    assert location.range.start == types.Position(4, 6)
    assert (
        "sigma:keyword error:variable param:keyword gain:variable uses:variable [?]:type in:keyword 0:number "
        "..:operator inf:number per:keyword per:variable require:keyword increasing:keyword in:keyword"
    ) in " ".join(f"{token}:{type_}" for token, type_ in editor.get_semantic_tokens())


def test_dimension_error_is_published(editor):
    [(marked, _, message)] = editor.open_file(KNOWLEDGE + "E -> gain * exp(T)").wait_for_diagnostics()
    assert marked == "exp(T)"
    assert "`degC` (in SI, `K`)" in message


def test_formatting_replaces_the_document(editor):
    (edit,) = editor.open_file("E->1|E+E\r\n\r\n#\U0001f600").get_formatting_edits()
    assert edit.new_text == "E -> 1 | E + E\r\n\r\n#\U0001f600\r\n"
    assert edit.range == types.Range(types.Position(0, 0), types.Position(2, 3))
    assert editor.change_text(edit.new_text).get_formatting_edits() == []
    assert editor.change_text("E->(1").get_formatting_edits() == []


@pytest.mark.parametrize("encoding", CODECS)
def test_positions_in_every_encoding(editor, tmp_path, encoding):
    text = "# \x0c \u2028\r\ninput `😀é`, 𝑥: real\r\nE -> `😀é` + `😀é` * ‸𝑥 + Nothing"  # noqa: RUF001
    with nullcontext(editor) if encoding == editor.encoding else start_editor(tmp_path, encoding) as editor:
        assert editor.open_file(text).wait_for_diagnostics()[0][0] == "Nothing"
        assert editor.get_range_text(editor.get_definitions()[0].range) == "\N{MATHEMATICAL ITALIC SMALL X}"
        assert "input \N{MATHEMATICAL ITALIC SMALL X}: real" in editor.get_hover()
        assert list(editor.get_semantic_tokens()).count(("`😀é`", "variable")) == 3


def test_server_does_not_execute_user_code(editor):
    (editor.directory / "score.py").write_text("open('ran', 'w').close()")
    editor.open_file("let a: real = python 'score.a'\nE -> ‸a\nminimize python 'score.f'")
    assert editor.wait_for_diagnostics() == []
    assert "let a: real = python 'score.a'" in editor.get_hover()
    assert "a" in editor.get_completions()
    assert [path.name for path in editor.directory.iterdir()] == ["score.py"]


@st.composite
def corrupted_sources(draw):
    text, random = (
        GRAMMAR + 'T -> "a{K}{{" | "{hill(1, 2)}"\n' + KNOWLEDGE,
        draw(st.randoms(use_true_random=True)),
    )
    for insertion in [
        *random.choices(["", *"`\"'(){}|#:=\n\\😀", "->", "fn "], k=random.randint(1, 4)),
        CURSOR,
    ]:
        start = random.randint(0, len(text))
        text = text[:start] + insertion + text[start + random.choice([0, 0, 1, 9, 40]) :]
    return text


@settings(max_examples=40)
@given(corrupted_sources())
def test_responses_for_corrupted_source_have_valid_ranges(editor, text):
    editor.open_file(text)
    assert editor.get_hover() != ""
    assert all(token for token, _ in editor.get_semantic_tokens())
    for item in editor.get_completions().values():
        assert item.text_edit.range.start <= editor.cursor <= item.text_edit.range.end
    assert all(location.range.start < location.range.end for location in editor.get_definitions())


def test_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    assert '"gramgp[lsp]"' in get_error_message("lsp")
