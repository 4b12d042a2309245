"""A function for each built-in op, made from its definition. `_ops.pyi` is made from the same."""

import tenlift

from . import _registry

# The package imports NumPy's functions first, and one of those takes the place of the op that has its name.
__all__ = [name for name in _registry.OPS if name not in vars(tenlift)]
globals().update({name: _registry.function(name) for name in __all__})
