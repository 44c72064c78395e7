"""The error-tolerant analysis of one version of an open file."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gramgp.dsl.ast.expressions import Span
from gramgp.dsl.ast.problem import Problem, Source, Variable
from gramgp.dsl.ast.statements import Alternative, RuleStatement, Statement
from gramgp.dsl.diagnostics import DiagnosticCollector, ProblemError
from gramgp.dsl.frontend import analyze_statements
from gramgp.dsl.semantic.type_inference import TypeEnvironment
from gramgp.dsl.syntax.parser import MAX_CHARACTERS, parse_statements, tokenize_text
from gramgp.dsl.syntax.tokens import get_token_span, skip_comments, split_statements
from gramgp.lsp.position_mapping import PositionMap
from gramgp.lsp.token_classification import ClassifiedToken, Role, classify_tokens, get_keyword


class _CountingCollector(DiagnosticCollector):
    """Counts errors without recording them, so that the error limit does not abort the analysis."""

    def error(self, span: Span | None, message: str, fix: str | None = None) -> None:
        self.error_count += 1


class Document:
    """An immutable snapshot of a file's text. Each analysis runs on first use and is cached."""

    def __init__(self, text: str, path: Path, position_encoding: str) -> None:
        self.source = Source(re.sub(r"\r\n?", "\n", text), path.name)  # universal newlines
        self.directory = path.parent
        self.positions = PositionMap(self.source.text, position_encoding)

    @cached_property
    def tokens(self) -> Sequence[ClassifiedToken]:
        """The classified tokens, comments included, in source order. Their spans do not overlap."""
        raw_tokens = list(tokenize_text(self.source.text[:MAX_CHARACTERS]))
        comments = [get_token_span(token) for token in raw_tokens if token.type == "COMMENT"]
        tokens = [ClassifiedToken("", span, Role.COMMENT) for span in comments]
        for statement in split_statements(skip_comments(raw_tokens)):
            tokens += classify_tokens(statement, statement)
        return sorted(tokens, key=lambda token: token.span.start)

    def find_token(self, offset: int) -> ClassifiedToken | None:
        """Return the token at `offset`, or else the one that ends there. Operators and strings rank last."""
        matches = [token for token in reversed(self.tokens) if token.span.start <= offset <= token.span.end]
        return min(matches, key=lambda token: token.role in (Role.OPERATOR, Role.STRING), default=None)

    @cached_property
    def definitions(self) -> Mapping[tuple[Role, str, int], Sequence[ClassifiedToken]]:
        """The defining tokens of each `ClassifiedToken.symbol`. A rule may have several."""
        definitions = defaultdict(list)
        for token in self.tokens:
            if token.is_definition:
                definitions[token.symbol].append(token)
        return dict(definitions)

    def is_rule_name(self, token: ClassifiedToken) -> bool:
        """Return whether `token` refers to a rule that the document defines."""
        definitions = self.definitions.get(token.symbol)
        return definitions is not None and get_keyword(definitions[0].statement) == "rule"

    @property
    def problem(self) -> Problem:
        """The unchecked problem. It may contain errors, and may have no rules."""
        return self._analysis[1]

    @cached_property
    def type_environment(self) -> TypeEnvironment:
        return TypeEnvironment(self.problem)

    @cached_property
    def inputs(self) -> Mapping[str, Variable]:
        return {column.name: column for column in self.problem.inputs}

    @cached_property
    def alternatives(self) -> Mapping[str, Sequence[Alternative]]:
        """Each rule's alternatives as written. A statement with a syntax error gives one `ERROR_NODE`."""
        alternatives: dict[str, list[Alternative]] = {}
        for statement in self._analysis[0]:
            if isinstance(statement, RuleStatement):
                alternatives.setdefault(statement.name.name, []).extend(statement.alternatives)
        return alternatives

    @cached_property
    def _analysis(self) -> tuple[Sequence[Statement], Problem]:
        """The statements and the problem that they declare. Both are empty if a size limit is exceeded."""
        collector = _CountingCollector(self.source)
        with suppress(ProblemError):
            statements = parse_statements(collector)
            return statements, analyze_statements(statements, self.directory, None, collector).problem
        return (), Problem(rules=())
