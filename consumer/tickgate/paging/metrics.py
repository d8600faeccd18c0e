"""The pager's own metrics, by which Prometheus can tell that pages would not get through."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tickgate.errors import InputError
from tickgate.paging.pager import Pager


class _Metrics(Collector):
    def __init__(self, pager: Pager) -> None:
        self._pager = pager

    def collect(self) -> list[GaugeMetricFamily]:
        pager = self._pager
        pages, reading, answering = (
            GaugeMetricFamily(f"tickgate_pager_{name}", text, labels=[label])
            for name, label, text in (
                ("open_pages", "dataset", "Pages that are firing."),
                ("reading", "dataset", "1 if the pager has lately read the control topic to its end."),
                ("alertmanager_up", "alertmanager", "1 if the node took the last request."),
            )
        )
        with pager.lock:
            for book in pager.books:
                pages.add_metric([book.wording.dataset], len(book.firing))
                reading.add_metric([book.wording.dataset], not book.vigil.blind(pager.clock.elapsed()))
            for name, up in {node.name: not trouble for node, trouble in pager.trouble.items()}.items():
                answering.add_metric([name], up)
        return [pages, reading, answering]


@contextmanager
def serving(host: str, port: int, pager: Pager) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Metrics(pager))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"--listen: cannot listen on {host}:{port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
