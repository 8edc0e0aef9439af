"""A TCP proxy on loopback that can drop all traffic without closing a connection, as a lost Wi-Fi link does."""

import select
import socket
import threading
from contextlib import suppress


class TcpProxy:
    def __init__(self, upstream_port):
        self._upstream_port = upstream_port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.is_dropping = False
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                threading.Thread(target=self._forward_traffic, args=(client,), daemon=True).start()

    def _forward_traffic(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._upstream_port)) as upstream:
            peers = {client: upstream, upstream: client}
            has_dropped_data = False
            while peers:
                readable_sockets, _, _ = select.select([*peers], [], [])
                for sender in readable_sockets:
                    data = sender.recv(65536)
                    has_dropped_data |= self.is_dropping  # a connection that has lost bytes never recovers
                    if not data and not has_dropped_data:
                        return
                    if not data:
                        del peers[sender]
                    elif not has_dropped_data:
                        peers[sender].sendall(data)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
