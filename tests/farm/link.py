"""A network link to a test's farm that is slow, far away or unreliable."""

import contextlib
import queue
import socket
import threading
import time


class Link:
    """Forwards a port of its own to the farm's. Its settings may change while it runs.

    `rate` is in bytes a second each way, for all of its connections together. `round_trip` is in
    seconds, and a new connection takes one more. A connection is cut once it has brought `cut`
    bytes from the farm. Nothing more comes from the farm once `down` has reached `stall`.
    """

    def __init__(self, farm, rate=None, round_trip=0, cut=None, stall=None):
        self.farm, self.rate, self.round_trip, self.cut = farm, rate, round_trip, cut
        self.stall = stall
        self.down = self.up = self.connections = 0
        self.free_at = {True: 0, False: 0}
        self.lock = threading.Lock()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{farm.url.rpartition(':')[0]}:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stall = None
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def machine(self, **variables):
        return self.farm.machine(CROFT_FARM=self.url, **variables)

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                self.connections += 1
                threading.Thread(target=self.join, args=(near,), daemon=True).start()

    def join(self, near):
        with near, socket.socket() as far, contextlib.suppress(OSError):
            if self.rate and self.rate < 1e6:
                # Loopback's own window and segments would hide a slow link from the farm.
                far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
            time.sleep(self.round_trip)
            far.connect(("127.0.0.1", self.farm.port))
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upward = threading.Thread(target=self.carry, args=(near, far, False), daemon=True)
            upward.start()
            self.carry(far, near, True)
            upward.join()

    def take_turn(self, size, down):
        """Waits until the link has had the time for these bytes."""
        if self.rate:
            with self.lock:
                # Time that a late wake-up lost is made good.
                start = max(self.free_at[down], time.monotonic() - 0.01)
                self.free_at[down] = end = start + size / self.rate
            time.sleep(max(0, end - time.monotonic()))

    def carry(self, source, sink, down):
        flight = queue.SimpleQueue()
        delivery = threading.Thread(target=self.deliver, args=(flight, source, sink), daemon=True)
        delivery.start()
        left = self.cut if down and self.cut else 1 << 62
        with contextlib.suppress(OSError):
            while left:
                size = min(max(4096, int(self.rate / 10)), 1 << 15) if self.rate else 1 << 18
                if not (data := source.recv(min(left, size))):
                    break
                while down and self.stall is not None and self.down >= self.stall:
                    time.sleep(0.01)
                self.take_turn(len(data), down)
                left -= len(data)
                with self.lock:
                    self.down += len(data) * down
                    self.up += len(data) * (not down)
                flight.put((time.monotonic() + self.round_trip / 2, data))
        flight.put((0, b""))
        delivery.join()

    @staticmethod
    def deliver(flight, source, sink):
        with contextlib.suppress(OSError):
            while (item := flight.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                sink.sendall(item[1])
        for end in sink, source:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
