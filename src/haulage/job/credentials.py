"""Finds the credentials in a job, so that they are left out when it is stored or sent to a cluster."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from haulage.job.options import Option
from haulage.secrets import MASK, PUBLIC_SETTING, known, redact

# The job that this thread is running.
current_job: ContextVar[Any] = ContextVar("current_job", default=None)

_MASKED_SETTING = re.compile(rf"([\w-]+)\s*=\s*{re.escape(MASK)}(?:[&;]|$)")


def given_fields(group: Any) -> Iterator[tuple[str, Option | None, Any]]:
    """Yield the name, declaration and value of each field of a job's part that is not at its default."""
    for field in dataclasses.fields(group):
        value = getattr(group, field.name)
        is_default = value is field.default or (field.default_factory is dict and value == {})
        if field.init and not is_default:
            yield field.name, field.metadata.get("option"), value


def options_in(part: Any) -> Iterator[tuple[str, Option, Any]]:
    """Yield the name, declaration and value of every option given in a job, at any depth."""
    if isinstance(part, dict):
        yield from options_in(tuple(part.values()))
    elif isinstance(part, tuple):
        for member in part:
            yield from options_in(member)
    elif is_part_of_a_job(part):
        for name, declared, value in given_fields(part):
            if declared:
                yield name, declared, value
            if not (declared and declared.is_location):
                yield from options_in(value)


def is_part_of_a_job(value: Any) -> bool:
    """Whether a value is a job, a stream or a group of options."""
    return dataclasses.is_dataclass(value) and f"{type(value).__module__}.".startswith("haulage.job.")


def holds_known_secret(text: str) -> bool:
    """Whether text contains a remembered secret.

    Unlike `redact`, it does not guess at SQL such as `token = 1`.
    """
    return any(secret in text for secret in tuple(known))


def secrets_in(location: str) -> tuple[str, ...]:
    """Return the pieces of a location that `redact` hides, in order."""
    found = re.fullmatch("(.+?)".join(map(re.escape, redact(location).split(MASK))), location, re.DOTALL)
    return found.groups() if found else ()


def unmasked(masked: str) -> str | None:
    """Remove the masked credentials from a location, so that its driver looks for them in the environment.

    Returns None if the result might name another place, as with a file called `token=1.csv`.
    """
    if not re.search(r"://|(^|;)\s*(server|data source)\s*=", masked, re.IGNORECASE):
        return None
    # A secret in a setting that is no credential, such as the database's name, keeps its mask.
    location = _MASKED_SETTING.sub(
        lambda setting: "" if MASK in redact(f"{setting[1]}=x") else setting[0],
        masked.replace(f":{MASK}@", "@"),
    ).rstrip("?&")
    return None if MASK in location else location


def public_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Return those of a store's settings that say where it is, and not who may use it."""
    return {
        name: value
        for name, value in settings.items()
        if PUBLIC_SETTING.search(name) and redact(str(value)) == str(value)
    }
