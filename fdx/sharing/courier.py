"""Handing descriptors to another process, over a socket, when it asks for them.

CUDA's exports are device files, which cannot be opened again through /proc. Making them on demand
also keeps a large model from using up the owner's descriptors.
"""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from weakref import WeakValueDictionary

from fdx.sharing.files import File, adopt, gone

Address = tuple[int, str, bytes]
"""A process id, the name of its socket, and a random token that only the handle's holders know."""

_REQUEST = struct.Struct("16sq")
_PATIENCE_SECONDS = 5  # For a client that connects and then says nothing.
_exports: WeakValueDictionary[bytes, Callable[[int], File]] = WeakValueDictionary()
_servers: dict[int, tuple[str, socket.socket]] = {}  # By process id.


def publish(export: Callable[[int], File]) -> Address:
    """For as long as `export` lives, fetch(address, n) gives the file that export(n) makes."""
    pid, token = os.getpid(), os.urandom(16)
    name, _ = _servers.get(pid) or _servers.setdefault(pid, _start())
    _exports[token] = export
    return pid, name, token


def fetch(address: Address, number: int) -> File:
    pid, name, token = address
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client, suppress(ConnectionError):
        client.connect(name)
        client.send(_REQUEST.pack(token, number))
        for file in map(adopt, socket.recv_fds(client, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]):
            return file
    raise gone(pid)


def _start() -> tuple[str, socket.socket]:
    name = f"\0fdx-{os.urandom(12).hex()}"  # An abstract name, which leaves no file behind.
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.bind(name)
    server.listen()
    os.register_at_fork(after_in_child=server.close)
    Thread(target=_serve, args=[server], name="fdx-courier", daemon=True).start()
    return name, server


def _serve(server: socket.socket) -> None:
    while True:
        with suppress(Exception):  # The client then sees the connection close.
            _answer(server.accept()[0])


def _answer(client: socket.socket) -> None:
    with client:
        client.settimeout(_PATIENCE_SECONDS)
        token, number = _REQUEST.unpack(client.recv(_REQUEST.size))
        file = _exports[token](number)
        socket.send_fds(client, [b"."], [file.number])
