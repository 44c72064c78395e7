"""Converts a BNF file to a checked text problem."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from attrs import Factory, define
from lark import Token

from gramgp.dsl.ast.expressions import Integer, NonterminalRef, Span
from gramgp.dsl.ast.problem import Problem, Production, Rule, Source
from gramgp.dsl.bnf.dialects import Dialect, build_bnf_parser, select_dialect
from gramgp.dsl.bnf.indentation import Item, Items, TemplateBuilder, find_block_error, split_block_delimiters
from gramgp.dsl.diagnostics import Diagnostic, DiagnosticCollector, ProblemError
from gramgp.dsl.semantic.declarations import UncheckedProblem
from gramgp.dsl.semantic.grammar_checks import check_grammar
from gramgp.dsl.syntax.parser import check_alternative_count, check_source_length
from gramgp.dsl.syntax.tokens import get_token_span
from gramgp.dsl.types import Type
from gramgp.support.messages import format_suggestion

_FIRST_RULE = re.compile(r"(?:\s*+#.*+)*+\s*+<[^<>\n]+>\s*::=")
_RULE_USAGE = "a rule looks like `<e> ::= <e>+<e> | x`"


def starts_with_bnf_rule(text: str) -> bool:
    """Return whether the first statement of `text`, after any comments, is a BNF rule."""
    return bool(_FIRST_RULE.match(text))


def diagnose_bnf(
    source: Source, count_inputs: Callable[[], int] | None = None, dialect: str | None = None
) -> tuple[Problem | None, list[Diagnostic]]:
    """Return the text problem for the BNF `source`, or None if it has errors, and all of its diagnostics.

    `count_inputs` returns the table's number of inputs, and is called only for `GE_RANGE:dataset_n_vars`.
    """
    collector = DiagnosticCollector(source)
    try:
        unchecked = _Importer(collector, select_dialect(dialect, collector), count_inputs).import_grammar()
        check_grammar(unchecked, collector)
    except ProblemError as error:
        return None, list(error.diagnostics)
    return None if collector.error_count else unchecked.problem, collector.diagnostics


@define
class _Importer:
    """Imports the BNF text of `collector.source`. `rules` has each alternative's weight, by rule name."""

    collector: DiagnosticCollector
    dialect: Dialect
    count_inputs: Callable[[], int] | None
    rules: dict[str, Counter[Items]] = Factory(dict)

    def import_grammar(self) -> UncheckedProblem:
        """Parse the source and return its grammar. Raises ProblemError if it has errors."""
        collector = self.collector
        check_source_length(collector)
        tree: Any = build_bnf_parser(self.dialect.has_quotes).parse(collector.source.text)
        # Each definition is a head token followed by alternatives that alternate with bars.
        preamble, *definitions = (subtree.children for subtree in tree.children)
        if unexpected := _strip_blank_tokens(preamble):
            message = "expected a rule, or a comment that starts with `#`"
            collector.error(get_token_span(unexpected[0]), message, _RULE_USAGE)
        elif not definitions:
            collector.error(None, "there is no rule", _RULE_USAGE)
        check_alternative_count(sum(len(children) // 2 for children in definitions), None, collector)
        self.rules = {_get_rule_name(head): Counter() for head, *_ in definitions}
        spans = {}
        for head, *children in definitions:
            name, error_count = _get_rule_name(head), collector.error_count
            span = Span(head.start_pos, head.start_pos + len(name) + 2)
            if self.dialect.ignores_redefinitions and ("rule", name) in spans:
                message = f"this dialect ignores a second rule for `<{name}>`"
                collector.warn(span, message, "merge it into the first")
                continue
            spans["rule", name] = span
            for separator, alternative in zip([head, *children[1::2]], children[::2], strict=True):
                for items, weight in self._read_alternatives(alternative.children, separator):
                    self.rules[name][items] += weight
            if not self.rules[name] and error_count == collector.error_count:
                collector.error(span, f"`<{name}>` has no alternative", 'write `""` for the empty text')
        collector.raise_errors()
        return UncheckedProblem(Problem(tuple(self._build_rules())), spans, is_fully_parsed=True)

    def _build_rules(self) -> Iterator[Rule]:
        """Yield a text rule for each of `rules`. The only alternative of a rule gets weight 1."""
        builder = TemplateBuilder({name: list(weights) for name, weights in self.rules.items()})
        for name, weights in self.rules.items():
            productions = (
                Production(builder.build_template(name, items), float(weight if len(weights) > 1 else 1))
                for items, weight in weights.items()
            )
            yield Rule(name, Type.TEXT, tuple(productions))

    def _read_alternatives(self, tokens: Sequence[Token], separator: Token) -> Iterator[tuple[Items, int]]:
        """Yield the items and the weight of each alternative in the `tokens` between two bars.

        There can be several, as a comment also ends an alternative. `separator` is the preceding bar or head.
        """
        runs = [_strip_blank_tokens(list(run)) for _, run in groupby(tokens, _is_comment)]
        if not any(runs) and not self.dialect.has_quotes:
            yield (), 1
        elif not any(runs) and separator.type == "BAR":
            message = "the blank alternative after this bar is ignored"
            fix = 'remove the bar, or write `""` for the empty text'
            self.collector.warn(get_token_span(separator), message, fix)
        for run in filter(None, runs):
            span = get_token_span(run[0], run[-1])
            span = Span(span.start + len(run[0]) - len(run[0].lstrip()), span.end)
            text = self.collector.source.text[span.start : span.end].strip()
            if text.startswith(("GE_RANGE:", "GE_GENERATE:")):
                if count := self._read_range_count(text, span):
                    yield (Integer(0, count - 1),), count
                continue
            items = () if text == self.dialect.epsilon else tuple(self._read_items(run))
            if error := find_block_error(items):
                self.collector.error(span, error)
            else:
                yield items, 1

    def _read_range_count(self, directive: str, span: Span) -> int:
        """Return the number of values of a `GE_RANGE` directive, or report an error and return 0."""
        argument = directive.partition(":")[2].strip()
        if directive.startswith("GE_GENERATE"):
            self.collector.error(span, "`GE_GENERATE` cannot be imported", "list its alternatives")
        elif re.fullmatch(r"[0-9]{1,15}", argument) and int(argument):
            return int(argument)
        elif argument != "dataset_n_vars":
            fix = "write it like `GE_RANGE:10`"
            self.collector.error(span, "`GE_RANGE` takes a count above 0, or `dataset_n_vars`", fix)
        elif self.count_inputs is None:
            fix = "give it with `--data`, or write the count"
            self.collector.error(span, "`dataset_n_vars` needs a table", fix)
        elif count := self.count_inputs():
            return count
        else:
            self.collector.error(span, "the table's only column is the target")
        return 0

    def _read_items(self, tokens: Sequence[Token]) -> Iterator[Item]:
        """Yield the text, nonterminals and block delimiters of an alternative, with adjacent text merged."""
        for is_text, group in groupby(self._decode_tokens(tokens), lambda item: isinstance(item, str)):
            if not is_text:
                yield from group
            elif text := "".join(map(str, group)):
                yield from split_block_delimiters(text) if self.dialect.has_blocks else (text,)

    def _decode_tokens(self, tokens: Sequence[Token]) -> Iterator[str | NonterminalRef]:
        """Yield the decoded text and the nonterminals of an alternative, without its outer whitespace."""
        for is_unquoted, group in groupby(tokens, self._is_unquoted_text):
            run = list(group)
            if not is_unquoted:
                yield from map(self._decode_delimited_token, run)
                continue
            text = "".join(run).lstrip() if run[0] is tokens[0] else "".join(run)
            yield self.dialect.decode_unquoted(text.rstrip() if run[-1] is tokens[-1] else text)

    def _is_unquoted_text(self, token: Token) -> bool:
        """Return whether `token` is neither a quoted string nor a nonterminal of this dialect."""
        if token.type == "NONTERMINAL":
            is_well_formed = re.fullmatch(self.dialect.nonterminal_pattern, token)
            return not is_well_formed and _get_rule_name(token) not in self.rules
        return token.type != "QUOTED"

    def _decode_delimited_token(self, token: Token) -> str | NonterminalRef:
        """Return the text of a quoted string, or the reference for a `<name>`, which must have a rule."""
        span, text = get_token_span(token), self.collector.source.text
        if token.type == "QUOTED":
            if text[span.start - 1] + text[span.end : span.end + 1] == "[]":
                fix = "to keep them, quote them too, or import with `--dialect grape`, `sge3` or `alogos`"
                self.collector.warn(span, "these quotes are omitted from the text, as in PonyGE2", fix)
            return self.dialect.decode_quoted(token)
        if (name := _get_rule_name(token)) not in self.rules:
            is_head = re.compile(r"[ \t]*(:+ ?=|->|::)").match(text, span.end)
            suggestion = "write `::=` after a rule's name" if is_head else format_suggestion(name, self.rules)
            fix = suggestion or "add one, or put this in quotes if it is text"
            self.collector.error(span, f"there is no rule for `{token}`", fix)
        return NonterminalRef(name, span=span)


def _get_rule_name(token: Token) -> str:
    """Return the name in the angle brackets of a `HEAD` or `NONTERMINAL` token."""
    return token[1 : token.index(">")]


def _is_comment(token: Token) -> bool:
    return token.type in ("COMMENT", "COMMENT_LINE")


def _strip_blank_tokens(tokens: list[Token]) -> list[Token]:
    """Return `tokens` without leading and trailing comments and whitespace."""
    kept = [i for i, token in enumerate(tokens) if not _is_comment(token) and token.strip("\ufeff").strip()]
    return tokens[kept[0] : kept[-1] + 1] if kept else []
