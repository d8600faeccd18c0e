"""Logs: to standard error, as JSON unless that is a terminal."""

import logging
import sys

import structlog


def configure(level: int = logging.INFO) -> None:
    terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=True),
            # Values are shown as Python writes them, so that a symbol cannot drive the terminal.
            structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
            if terminal
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
