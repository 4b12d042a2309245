"""A function for each built-in op, made from its definition. `_ops.pyi` is made from the same."""

from . import _array_api, _registry

__all__ = [name for name in _registry.OPS if name not in _array_api.__all__]
globals().update({name: _registry.function(name) for name in __all__})
