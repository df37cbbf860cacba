"""A plain TCP relay to a test's own server, which can cut a connection after any number of bytes."""

import select
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._server = ("127.0.0.1", urlsplit(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._server[1]}/", f":{self._listener.getsockname()[1]}/")
        self.cut_after(None)

    def cut_after(self, limit, reset=False, pause=0):
        """Cuts the one connection that carries that byte, counted over all connections and both ways."""
        self.passed, self._limit, self._reset, self._pause = 0, limit, reset, pause

    def serve(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            other = {client: server, server: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                end = select.select(list(other), [], [])[0][0]
                if not (data := end.recv(1 << 16)):
                    return
                before, self.passed = self.passed, self.passed + len(data)
                if self._limit is not None and before <= self._limit < self.passed:
                    other[end].sendall(data[: self._limit - before])
                    time.sleep(self._pause)  # in which the sender's buffers fill
                    if self._reset:
                        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    return
                other[end].sendall(data)


@contextmanager
def relayed(url):
    relay = Relay(url)
    threading.Thread(target=relay.serve, daemon=True).start()
    try:
        yield relay
    finally:
        relay.close()
