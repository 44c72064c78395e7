"""The entry point of `python -m gramgp`."""

from gramgp.cli import run_process

run_process()
