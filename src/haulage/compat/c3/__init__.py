"""C3 AI's BatchExportSpec and BatchImportSpec. As a file, a spec is a JSON object whose "type" says which."""

import json
import re
import runpy
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from haulage.compat.c3.spec import BatchExportSpec, BatchImportSpec
from haulage.errors import HaulageError, UsageError, unknown
from haulage.job import Job

_SPECS: dict[str, type[BatchExportSpec | BatchImportSpec]] = {
    spec.__name__: spec for spec in (BatchExportSpec, BatchImportSpec)
}
_VARIABLES = ("database", "root", "actions")


def translate(data: bytes, file: str, given: Mapping[str, str]) -> Job:
    from haulage import pipelines as pipeline
    from haulage.compat.c3.jobs import Application
    from haulage.compat.syntax import Text

    text = Text.decoded(data, file)
    try:
        fields = json.loads(text.text)
    except json.JSONDecodeError as error:
        raise text.error(error.msg, error.pos) from None
    except (ValueError, RecursionError):
        raise UsageError(f"{file} is nested too deep, or has a number of thousands of digits") from None
    if not isinstance(fields, dict) or fields.keys() & {"read", "streams"}:  # JSON is YAML too
        return pipeline.translate(data, file, given)
    if not (spec := _SPECS.get(str(fields.pop("type", None)))):
        raise text.error('a spec needs "type": "BatchExportSpec" or "BatchImportSpec"', 0)
    for name in given.keys() - _VARIABLES:
        raise UsageError("--var: " + unknown("variable", name, _VARIABLES, file))
    # The file of actions is named on the command line, so that a spec alone can run no code.
    actions = _actions_in(given["actions"]) if "actions" in given else {}
    try:
        return Application(given.get("database"), given.get("root", "."), actions).job(spec.make(fields), {})
    except UsageError as error:
        named = (
            re.search(rf'"{word}"\s*:', text.text)
            for word in re.findall(r"\w+", str(error))
            if word in fields
        )
        place = next(named, None)
        raise text.error(str(error), place.start() if place else 0) from None


def _actions_in(file: str) -> dict[str, Any]:
    @contextmanager
    def blamed() -> Iterator[None]:
        try:
            yield
        except HaulageError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
            raise HaulageError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error

    with blamed():
        return {name: blamed()(value) for name, value in runpy.run_path(file).items() if callable(value)}
