"""Start a command, and turn each way in which it can end into an exit code."""

import io
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping

import typer

from loaderproof._adapters.loading import AdapterError
from loaderproof._util.errors import Exit, UsageError
from loaderproof_reports._formats.files import InputError

# tox and CI runners follow SIGINT with SIGTERM at once, which must not cut short the cleaning up.
_CLEANUP_SECONDS = 5.0


def run_to_exit(
    commands: Mapping[str, Callable[..., None]], program: str, about: Callable[..., None] | None = None
) -> None:
    app = typer.Typer(
        callback=about,
        add_completion=False,
        no_args_is_help=len(commands) > 1,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, command in commands.items():
        app.command(name)(command)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a loader's message may not fit the locale
    _interrupt_on_signals()
    try:
        app(prog_name=program)
    except (AdapterError, InputError, UsageError) as error:
        from loaderproof._util.terminal import complain

        complain(error)
        sys.exit(Exit.USAGE)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except Exception:
        traceback.print_exc()
        print("error: loaderproof itself failed. This is no verdict on any loader.", file=sys.stderr)
        sys.exit(Exit.HARNESS)


def _interrupt_on_signals() -> None:
    quiet_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + _CLEANUP_SECONDS
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, interrupt)
