"""The `xclust` command."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from xclust._text import say


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. Whatever goes wrong with the input gets one line."""
    import typer

    from xclust._cli.app import app

    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding, unlike dying, removes the files that are half written.
    previous = signal.signal(signal.SIGTERM, _terminate)
    usage_error = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "UsageError")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = app(arguments or ["--help"], prog_name="xclust", standalone_mode=False) or 0
        sys.stdout.flush()
    except usage_error as error:  # type: ignore[misc]
        return _fail(f"{error.format_message().rstrip('.')} (see --help)", 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 1
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else 1
    except MemoryError as error:
        return _fail(
            f"out of memory ({error}); lower -k or --n-init, or save the data as .npy, which is mapped", 1
        )
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as error:
        return _fail(str(error), 1)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return status


def _terminate(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _fail(message: str, status: int) -> int:
    say("xclust: error: " + " ".join(message.splitlines()))
    return status
