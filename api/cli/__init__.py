"""The `gramgp` command: its subcommands, signal handling and error reporting."""

import errno
import gc
import io
import signal
import sys
import threading
from functools import partial
from typing import Any

import click

from gramgp.cli.commands import check, editor, grammar, learn, model, ode, report, reproduce, search, show
from gramgp.compiler.scalar.module_loader import ModuleLoader
from gramgp.support.errors import GramgpError
from gramgp.support.version import __version__

# These act as Ctrl-C. A batch system sends SIGTERM, and a closed terminal SIGHUP, which Windows lacks.
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class _CommandGroup(click.Group):
    """A group that reports user errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. Exit with status 2 after a user error, and with 130 after a stop signal."""
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
                    previous = signal.signal(number, signal.default_int_handler)
                    ctx.call_on_close(partial(signal.signal, number, previous))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except GramgpError as error:
            message = str(error) if hasattr(error, "diagnostics") else f"error: {error}"
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            message = f"error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
        except MemoryError:
            message = "error: not enough memory; lower `population`, `max_size` or the number of rows"
        except RecursionError:
            message = "error: a program is nested too deeply; lower `max_depth` or `max_size`"
        click.echo(message, err=True)
        sys.exit(2)


@click.group(
    cls=_CommandGroup,
    commands=[
        *(search.run, search.fit, ode.ode, search.resume, check.check, editor.fmt, editor.lsp),
        *(grammar.compile_, grammar.sample, grammar.examples, grammar.import_, learn.learn),
        *(model.predict, model.update, model.export, show.show, report.report, reproduce.reproduce),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gramgp")
def main() -> None:
    """Evolve programs that a grammar allows.

    \b
    Start with:  gramgp fit drug --target level
            or:  gramgp run mux6
    """
    # On Windows a pipe defaults to a legacy encoding, which cannot represent every column name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def run_process() -> None:
    """Run `main` as the only work of this process, which then exits.

    Python would spend a quarter of a short command on collecting Numba's objects at exit. That is skipped,
    unless the user's code may have left a file open that only the collector flushes.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)  # a full collection scans those objects too
    try:
        main(prog_name="gramgp")
    finally:
        if not ModuleLoader.has_imported:
            gc.freeze()
