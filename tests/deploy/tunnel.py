"""A proxy on loopback that lets one address through, as a hospital's might."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from fedmeta.deploy.invitation import split_address


@contextmanager
def tunnel_to(address):
    """Yields the server, with its `url` and the targets that it was `asked` for."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            target = "".join(self.request.recv(65536).decode().split()[1:2])
            server.asked.add(target)
            if target == address:
                with suppress(OSError), socket.create_connection(split_address(address)) as far:
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    other = {far: self.request, self.request: far}
                    while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                        other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.asked = True, set()
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
