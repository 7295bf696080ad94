"""Objects and descriptors between two of the run's own processes."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import socket
import struct
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("Q")
_DESCRIPTORS_MAX = 3


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._socket.settimeout(None)  # a suite may have set a default
        self.descriptors: list[int] = []  # those that came with the latest object

    @classmethod
    def pair(cls) -> tuple[Link, Link]:
        one, other = socket.socketpair()
        return cls(one), cls(other)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        data = pickle.dumps(message)
        socket.send_fds(self._socket, [_LENGTH.pack(len(data))], descriptors)
        self._socket.sendall(data)

    def receive(self) -> Any:
        """Raises EOFError once the other side has gone."""
        try:
            header, self.descriptors, *_ = socket.recv_fds(
                self._socket, _LENGTH.size, _DESCRIPTORS_MAX
            )
            missing = _LENGTH.unpack(header)[0]
            data = b""
            while missing and (chunk := self._socket.recv(missing)):
                data += chunk
                missing -= len(chunk)
            return pickle.loads(data)
        except (ConnectionError, struct.error, pickle.UnpicklingError):
            raise EOFError from None
        finally:
            for descriptor in self.descriptors:
                os.set_inheritable(descriptor, False)

    def ends_before_news_on(self, other: Link) -> bool:
        """Waits until this link's other side has gone, or `other` can be read."""
        poll = select.poll()
        poll.register(self._socket, select.POLLRDHUP)
        poll.register(other._socket, select.POLLIN)
        return self.fileno() in dict(poll.poll())

    def hang_up(self) -> None:
        """The other side sees the end, even if a fork of this process still has the socket."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()
