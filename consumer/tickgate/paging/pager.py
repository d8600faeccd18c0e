"""The pager's threads: one reads each control topic and one serves each Alertmanager, so none waits for another."""

from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from datetime import UTC, datetime
from threading import Event, Lock

import structlog

from tickgate.errors import Unreachable
from tickgate.paging.alertmanager import Alertmanager
from tickgate.paging.book import Book, Draft
from tickgate.paging.events import Page
from tickgate.paging.follower import Follower
from tickgate.stream.clock import Clock
from tickgate.stream.cluster import Cluster

log = structlog.get_logger()

_TURN_SECONDS = 0.2
_RETRY_SECONDS = 1.0


class Pager:
    def __init__(self, nodes: Sequence[Alertmanager], clock: Clock) -> None:
        self.clock, self.lock = clock, Lock()
        """The lock guards the books."""
        self.books: list[Book] = []
        self.trouble: dict[Alertmanager, str | None] = dict.fromkeys(nodes, "not tried yet")
        self._followers: list[Follower] = []
        self._logged: dict[Book, set[Page]] = {}

    def follow(self, cluster: Cluster, topic: str, group: str, book: Book) -> None:
        self.books.append(book)
        self._followers.append(Follower(cluster, topic, group, book, self.lock, self.clock))

    def run(self, stop: Event) -> None:
        """If one thread fails, all stop and its error is raised: half a pager would look like a healthy one."""
        with ThreadPoolExecutor(len(self._followers) + len(self.trouble), "pager") as pool:
            runs = [pool.submit(self._read, follower, stop) for follower in self._followers]
            runs += [pool.submit(self._serve, node, stop) for node in self.trouble]
            wait(runs, return_when=FIRST_EXCEPTION)
            stop.set()
        for run in runs:
            run.result()

    def _read(self, follower: Follower, stop: Event) -> None:
        with closing(follower):
            while not stop.is_set():
                follower.step()

    def _serve(self, node: Alertmanager, stop: Event) -> None:
        sent: dict[Book, Draft | None] = {}
        while not stop.wait(_RETRY_SECONDS if sent and self.trouble[node] else _TURN_SECONDS):
            for book in self.books:
                with self.lock:
                    now = self.clock.elapsed()
                    if stop.is_set() or not book.due(sent.get(book), now):
                        continue
                    draft = book.draft(now, datetime.fromtimestamp(self.clock.now() / 1e9, UTC))
                    self._log(book)
                sent[book] = draft if self._send(node, book, draft) else None

    def _send(self, node: Alertmanager, book: Book, draft: Draft) -> bool:
        trouble = None
        try:
            # An empty list is sent too, so that a wrong address shows before a page depends on it.
            node.post(draft.alerts)
        except Unreachable as error:
            trouble = str(error)
        with self.lock:
            before, self.trouble[node] = self.trouble[node], trouble
            if trouble is None:
                book.accepted(draft, self.clock.elapsed())
            elif all(self.trouble.values()):
                book.refused()
        if trouble and trouble != before:
            log.warning("waiting for Alertmanager", url=node.name, error=trouble)
        elif before and not trouble:
            log.info("Alertmanager answers", url=node.name)
        return trouble is None

    def _log(self, book: Book) -> None:
        before, firing = self._logged.get(book, set()), set(book.firing)
        for page in firing ^ before:
            log.info("page" if page in firing else "page resolved", **book.wording.labels(page))
        self._logged[book] = firing
