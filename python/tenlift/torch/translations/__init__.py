"""A small function for each ATen op that is compiled. Importing this fills the table."""

from . import (
    _control,
    _indexing,
    _layers,
    _normalization,
    _pointwise,
    _recurrent,
    _reductions,
    _sampling,
    _sequences,
    _shapes,
    _special,
)

__all__ = [
    "_control",
    "_indexing",
    "_layers",
    "_normalization",
    "_pointwise",
    "_recurrent",
    "_reductions",
    "_sampling",
    "_sequences",
    "_shapes",
    "_special",
]
