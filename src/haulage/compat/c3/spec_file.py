"""A batch spec as a file for `haul run`: a JSON object whose "type" says which spec it is."""

import json
import re
import runpy
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from haulage import pipelines
from haulage.compat.c3.jobs import Application
from haulage.compat.c3.spec import BatchExportSpec, BatchImportSpec
from haulage.compat.syntax import Text
from haulage.errors import HaulageError, UsageError, unknown
from haulage.job import Job

_SPECS: dict[str, type[BatchExportSpec | BatchImportSpec]] = {
    spec.__name__: spec for spec in (BatchExportSpec, BatchImportSpec)
}
_VARIABLES = ("database", "root", "actions")


def translate(data: bytes, file: str, given: Mapping[str, str]) -> Job:
    """Build the job of a JSON file, which holds a batch spec or a pipeline.

    `given` has the values of --var.
    """
    text = Text.decoded(data, file)
    try:
        fields = json.loads(text.text)
    except json.JSONDecodeError as error:
        raise text.error(error.msg, error.pos) from None
    except (ValueError, RecursionError):
        raise UsageError(f"{file} is nested too deep, or has a number of thousands of digits") from None
    if not isinstance(fields, dict) or fields.keys() & {"read", "streams"}:  # JSON is YAML too
        return pipelines.translate(data, file, given)
    if not (spec := _SPECS.get(str(fields.pop("type", None)))):
        raise text.error('a spec needs "type": "BatchExportSpec" or "BatchImportSpec"', 0)
    if unknown_names := [name for name in given if name not in _VARIABLES]:
        raise UsageError("--var: " + unknown("variable", unknown_names[0], _VARIABLES, file))
    # The file of actions is named on the command line, so that a spec alone can run no code.
    actions = _actions_in(given["actions"]) if "actions" in given else {}
    try:
        return Application(given.get("database"), given.get("root", "."), actions).job(spec.make(fields), {})
    except UsageError as error:
        raise text.error(str(error), _position_of_field(text, fields, str(error))) from None


def _position_of_field(text: Text, fields: Mapping[str, Any], message: str) -> int:
    """Find the first field that a message mentions, only to point the reader at its line."""
    mentioned = next((word for word in re.findall(r"\w+", message) if word in fields), None)
    found = re.search(rf'"{mentioned}"\s*:', text.text) if mentioned else None
    return found.start() if found else 0


def _actions_in(file: str) -> dict[str, Any]:
    """Run a Python file and return its functions, wrapped so that their errors name the file and line."""

    @contextmanager
    def errors_located() -> Iterator[None]:
        try:
            yield
        except HaulageError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
            raise HaulageError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error

    with errors_located():
        return {
            name: errors_located()(value) for name, value in runpy.run_path(file).items() if callable(value)
        }
