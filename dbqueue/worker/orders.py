"""What reaches a supervisor from outside: signals, and changes to the code."""

import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from enum import IntEnum
from multiprocessing.connection import Connection as Pipe
from multiprocessing.connection import wait
from time import sleep
from typing import Self

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Order(IntEnum):
    STOP = 1
    HURRY = 2
    RELOAD = 3


class Orders:
    def __init__(self, watches_code: bool) -> None:
        self._watches_code = watches_code
        self._signalled = False
        self._stack = ExitStack()
        self._ear, self._bell = map(self._stack.enter_context, socket.socketpair())

    def __enter__(self) -> Self:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._ring(Order.STOP))
        if self._watches_code:
            done = threading.Event()
            thread = threading.Thread(target=self._watch_code, args=(done,))
            thread.start()
            self._stack.callback(thread.join)
            self._stack.callback(done.set)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait(self, pipes: Sequence[Pipe], timeout: float) -> Order | None:
        """Wait for an order, or for a message in one of the pipes."""
        wait([self._ear, *pipes], timeout)
        # A second look: a signal that another thread caught is handled only once this one wakes.
        if not wait([self._ear], 0):
            return None
        # A wrapper such as `timeout` passes on a signal that the whole group got. That is one.
        sleep(0.05)
        if Order.STOP not in self._ear.recv(1024):
            return Order.RELOAD
        again, self._signalled = self._signalled, True
        return Order.HURRY if again else Order.STOP

    def _watch_code(self, done: threading.Event) -> None:
        from watchfiles import PythonFilter, watch

        only_python = PythonFilter()
        for _ in watch(
            ".", watch_filter=only_python, stop_event=done, ignore_permission_denied=True
        ):
            self._ring(Order.RELOAD)

    def _ring(self, order: Order) -> None:
        with suppress(OSError):
            self._bell.send(bytes([order]))
