"""Traces of real or simulated traffic."""

from .loader import list_trace_files, read_trace
from .settings import TraceSettings
from .trace import Trace

__all__ = ["Trace", "TraceSettings", "list_trace_files", "read_trace"]
