"""Passes connections on to another port of 127.0.0.1, so that a test can cut a server off and bring it back at once."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self._target, self.port = ("127.0.0.1", target_port), 0
        self._server, self._clients = None, []
        self.start()

    def start(self):
        if not self._server:
            self._server = _Server(("127.0.0.1", self.port), self._forward)
            self.port = self._server.server_address[1]
            threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        """Refuses new connections and breaks the open ones, as a server that dies does."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()
            while self._clients:
                with suppress(OSError):
                    self._clients.pop().shutdown(socket.SHUT_RDWR)

    def _forward(self, client, *_):
        self._clients.append(client)
        with suppress(OSError), socket.create_connection(self._target) as target:
            other_end = {client: target, target: client}
            for end in other_end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._server:
                for end in select.select(other_end, [], [])[0]:
                    if not (content := end.recv(1 << 16)):
                        return
                    other_end[end].sendall(content)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
