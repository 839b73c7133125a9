"""What the tests, the fork server and its children send each other: JSON, file descriptors and the time."""

import json
import socket
import struct

SECONDS_AHEAD = struct.Struct("d")
"""What a clock's shared memory holds."""


def channel():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(end, message, descriptors=()):
    socket.send_fds(end, [json.dumps(message).encode()], descriptors)


def receive(end):
    """A message and the file descriptors that came with it. The message is None once the other end has gone."""
    try:
        data, descriptors, _, _ = socket.recv_fds(end, 1 << 17, 3)
    except ConnectionResetError:
        return None, []
    return json.loads(data) if data else None, descriptors
