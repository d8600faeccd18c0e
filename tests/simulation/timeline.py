"""Simulated time. Each process is a greenlet, which stands still only where it sleeps."""

import heapq
from collections import Counter
from itertools import count
from random import Random

from greenlet import getcurrent


class Timeline:
    def __init__(self, seed):
        self.random = Random(seed)
        self.now = 0.0
        self.trace = []
        self.reached = Counter()
        """How often each fault, and each situation worth having, came about."""
        self._due, self._order = [], count()
        self._home = getcurrent()

    def tell(self, who, what):
        self.trace.append(f"{self.now:8.3f} {who:8} {what}")

    def note(self, who, kind, detail=""):
        self.reached[kind] += 1
        self.tell(who, f"[{kind}] {detail}".rstrip())

    def later(self, seconds, action):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action))

    def every(self, seconds, action):
        def again():
            action()
            self.later(seconds, again)

        self.later(seconds, again)

    def sleep(self, seconds):
        """Lets all that is due meanwhile happen."""
        until, due = self.now + seconds, self._due
        if getcurrent() is not self._home:
            self.later(seconds, getcurrent().switch)
            self._home.switch()
            return
        while due and due[0][0] <= until:
            self.now, _, action = heapq.heappop(due)
            action()
        self.now = until
