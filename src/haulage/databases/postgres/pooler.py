"""Tells whether a connection has a server session to itself, without changing anything on the server.

A pooler in transaction or statement mode lends one session to many clients in turn. Whatever one of them
sets or locks there stays for the next.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from haulage.errors import HaulageError

T = TypeVar("T")
# Several pooler processes may share one address. Of this many connections, two are likely to meet in one.
_PROBES = 8
_QUEUED_SECONDS = 1


async def within(seconds: float | None, call: Coroutine[Any, Any, T]) -> T | None:
    """The call's result, or None if it is still waiting. It then ends when its connection is closed."""
    task = asyncio.ensure_future(call)
    try:
        done, _ = await asyncio.wait([task], timeout=seconds)
    except asyncio.CancelledError:
        task.cancel()
        raise
    return task.result() if done else None


async def is_direct(driver: Any) -> bool:
    """The server tells a client its process id at login. A pooler makes one up; a TCP relay passes it on."""
    status = await driver.execute(f"SELECT WHERE pg_catalog.pg_backend_pid() = {driver.get_server_pid():d}")
    return bool(status == "SELECT 1")


async def keeps_sessions(driver: Any, connect: Callable[[], Awaitable[Any]]) -> bool:
    """Whether a pooler is in session mode: each of several clients stays with a server process of its own.

    In any other mode an idle client has none. So the next client is given the same process, or the first
    comes back to another.
    """
    own = await _process(driver)
    seen, probes = {own}, list[Any]()
    try:
        for _ in range(_PROBES):
            try:
                probes.append(await connect())
            except HaulageError:  # the pooler takes no more clients
                return bool(probes)
            other = await within(_QUEUED_SECONDS, _process(probes[-1]))
            if other in seen or [await _process(driver), await _process(driver)] != [own, own]:
                return False
            if other is None:
                return True  # a shared process would have gone to the probe, which was first in the queue
            if await _process(probes[-1]) != other:
                return False
            seen.add(other)
        return True
    finally:
        for probe in probes:
            probe.terminate()


async def _process(driver: Any) -> int:
    return int(await driver.fetchval("SELECT pg_catalog.pg_backend_pid()"))
