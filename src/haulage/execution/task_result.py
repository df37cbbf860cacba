"""Packs a task's result or exception for the way back from another process."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any

from haulage.errors import HaulageError
from haulage.secrets import scrub
from haulage.source import RunLocally

# RuntimeError: a task that the caller is running has just filled a cache in an object that both share.
UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, RuntimeError)


def outcome_of(unpack: Callable[[], Callable[[], Any]], pack: Callable[[Any], bytes] = pickle.dumps) -> bytes:
    """In a worker: unpack and run a task, and pack what it returned or raised."""
    try:
        try:
            task = unpack()
        except (ImportError, AttributeError):  # such as a function of the user's script
            raise RunLocally from None
        return pack(("returned", task()))
    except Exception as error:
        trace = scrub(traceback.format_exc())
        try:
            packed = pack(("raised", error, trace))
            pickle.loads(pickle.dumps(error))
        except Exception:
            kind = HaulageError if isinstance(error, HaulageError) else RuntimeError
            packed = pack(("raised", kind(str(error)), trace))
        return packed


def result_of(outcome: tuple[Any, ...]) -> Any:
    """In the caller: return what a task returned, or raise what it raised."""
    if outcome[0] == "returned":
        return outcome[1]
    _, error, trace = outcome
    if not isinstance(error, HaulageError):
        error.add_note(f"In the worker:\n{scrub(trace)}")
    raise error
