# PYTHON_ARGCOMPLETE_OK
"""The `haul` command."""

import os
import re
import signal
import sys
from collections.abc import Sequence

from haulage.cli import output
from haulage.errors import HaulageError, explained
from haulage.process import tune_process
from haulage.reporting import reporting
from haulage.secrets import redact

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main() -> None:
    """Set up the process, run the command line, and exit."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if stream := getattr(sys, name):
            stream.reconfigure(errors="backslashreplace" if mode == "w" else stream.errors)
        else:  # it was closed, so a data file could get its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code. This is the one place where outcomes become exit codes."""
    report = output.Report(as_json="--json" in arguments)
    try:
        from haulage.cli.parser import parse  # here, so that it loads after `tune_process`

        for argument in arguments:
            if re.search("://|;|:.*@", argument):
                redact(argument)  # which notes a password with spaces, in case an error quotes the argument
        with explained(), reporting():
            command, values = parse(arguments)
            report.has_data_on_stdout = values.get("dest") == "-"
            with output.showing_progress() as progress:
                result = command.run(values, progress)
            report.show(result)
        return result.exit_code
    except HaulageError as error:
        return report.fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return report.fail("interrupted; run the same command to finish the job", _INTERRUPTED)
    except BrokenPipeError:
        output.discard_output(sys.stdout)
        return _PIPE_CLOSED
    except Exception:
        import traceback  # here, to keep start-up quick

        return report.fail(f"a fault in Haulage itself; please report it.\n{traceback.format_exc()}", 1)
