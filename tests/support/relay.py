"""A TCP relay on loopback that breaks, like a rural link."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target, break_after):
        host, port = target.split(":")
        self._target = (host, int(port))
        self._break_after = break_after
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.bytes_down = self.breaks = 0
        self.overheard = bytearray()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                farm = self._listener.accept()[0]
                server = socket.create_connection(self._target)
                threading.Thread(target=self._pump, args=(farm, server, False), daemon=True).start()
                threading.Thread(target=self._pump, args=(server, farm, True), daemon=True).start()

    def _pump(self, source, sink, down):
        carried = 0
        with suppress(OSError):
            while carried < self._break_after and (chunk := source.recv(65536)):
                sink.sendall(chunk)
                carried += len(chunk)
                self.overheard += chunk
                if down:
                    self.bytes_down += len(chunk)
        if carried >= self._break_after:
            self.breaks += 1
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
