"""Rebuild grammars/laws/learnt.gpg with `gramgp learn`, from the plain grammar of `fit` and the corpus."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from gramgp.cli.commands.learn import learn
from gramgp.training.default_grammars import build_plain_grammar
from gramgp.training.law_grammar import CORPUS_PATH, LEARNT_PATH

MAX_PIECES = 20  # each later one saves only a few nats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=LEARNT_PATH, help="the file to write")
    output = parser.parse_args().output
    with TemporaryDirectory() as directory:
        (plain := Path(directory, "plain.gpg")).write_text(build_plain_grammar(), encoding="utf-8")
        arguments = [plain, "--programs", CORPUS_PATH, "--max-pieces", MAX_PIECES, "-o", output]
        learn(list(map(str, arguments)), standalone_mode=False)


if __name__ == "__main__":
    main()
