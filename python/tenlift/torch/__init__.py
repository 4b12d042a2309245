"""The `torch.compile` backend: `torch.compile(model, backend="tenlift")`.

AOTAutograd hands over a functional graph of ATen ops for inference, or one for each of the forward and backward passes.
Each is cut into compiled parts and what has to run in PyTorch, which is usually nothing but random numbers and views.
"""

from . import _version as _version
from . import translations as translations
from ._backend import backend as backend
from ._report import Fallback as Fallback
from ._report import fallbacks as fallbacks
from ._table import Result as Result
from ._table import translates as translates
