"""A function for each built-in op, made from its definition. `_ops.pyi` is made from the same."""

from . import _array_api, _registry
from ._numpy import creation, elementwise, inspection, products, reductions, searching, shapes, statistics

_WITH_NUMPY_S_ARGUMENTS = (
    _array_api,
    creation,
    elementwise,
    inspection,
    products,
    reductions,
    searching,
    shapes,
    statistics,
)
__all__ = [name for name in _registry.OPS if not any(name in it.__all__ for it in _WITH_NUMPY_S_ARGUMENTS)]
globals().update({name: _registry.function(name) for name in __all__})
