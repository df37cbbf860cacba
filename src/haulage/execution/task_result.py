"""How a task's outcome travels back from another process."""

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
    """Run a task where it has arrived. A failure is packed like a result."""
    try:
        try:
            task = unpack()
        except (ImportError, AttributeError):  # such as a function of the user's script
            raise RunLocally from None
        return pack(("returned", task()))
    except Exception as error:
        trace = scrub(traceback.format_exc())
        try:
            parcel = pack(("raised", error, trace))
            pickle.loads(pickle.dumps(error))
        except Exception:
            kind = HaulageError if isinstance(error, HaulageError) else RuntimeError
            parcel = pack(("raised", kind(str(error)), trace))
        return parcel


def result_of(outcome: tuple[Any, ...]) -> Any:
    if outcome[0] == "returned":
        return outcome[1]
    _, error, trace = outcome
    if not isinstance(error, HaulageError):
        error.add_note(f"In the worker:\n{scrub(trace)}")
    raise error
