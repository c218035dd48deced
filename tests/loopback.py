"""Run a script in a network namespace that has loopback alone: `loopback.py SCRIPT ARGUMENTS`.

Ray and Dask look for outside addresses unless told not to. Here there is nothing to find.
"""

import fcntl
import os
import socket
import struct
import sys

UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
SET_FLAGS, UP = 0x8914, 1

if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, __file__, "--inside", *sys.argv[1:]])
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
