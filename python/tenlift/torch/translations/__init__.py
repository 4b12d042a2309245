"""A small function for each ATen op that is compiled. Importing this fills the table."""

from . import (  # noqa: F401
    _complex,
    _control,
    _indexing,
    _layers,
    _linalg,
    _normalization,
    _pointwise,
    _recurrent,
    _reductions,
    _sampling,
    _sequences,
    _shapes,
    _special,
)
