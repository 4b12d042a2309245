"""tenlift compiles tensor programs to native CPU code inside your process, in milliseconds.

`load` runs an ONNX model or a text graph. `jit` compiles a Python function over the ops of this module, and `grad` and
`vmap` transform one. Inputs are NumPy arrays or any DLPack arrays, and are not copied. Tensors come back as NumPy's.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _np

from . import _dtypes, _tracing
from . import fft as fft
from . import linalg as linalg
from . import loops as loops
from . import random as random
from . import tree as tree
from ._array_api import *
from ._control import cond as cond
from ._control import fori_loop as fori_loop
from ._control import host_call as host_call
from ._control import scan as scan
from ._control import switch as switch
from ._control import while_loop as while_loop
from ._custom import custom_op as custom_op
from ._errors import Error as Error
from ._errors import TracingError as TracingError
from ._jacobians import hessian as hessian
from ._jacobians import jacfwd as jacfwd
from ._jacobians import jacrev as jacrev
from ._jit import Jitted as Jitted
from ._jit import jit as jit
from ._native import Program as Program
from ._native import __version__ as __version__
from ._numpy.creation import *
from ._numpy.elementwise import *
from ._numpy.inspection import *
from ._numpy.products import *
from ._numpy.reductions import *
from ._numpy.searching import *
from ._numpy.shapes import *
from ._numpy.statistics import *
from ._ops import *
from ._programs import KernelProfile as KernelProfile
from ._programs import Port as Port
from ._programs import Profile as Profile
from ._programs import compile_to as compile_to
from ._programs import load as load
from ._session import ExecutionMode as ExecutionMode
from ._session import GraphOptimizationLevel as GraphOptimizationLevel
from ._session import InferenceSession as InferenceSession
from ._session import ModelMetadata as ModelMetadata
from ._session import NodeArg as NodeArg
from ._session import SessionOptions as SessionOptions
from ._session import disable_telemetry_events as disable_telemetry_events
from ._session import get_available_providers as get_available_providers
from ._session import get_device as get_device
from ._session import set_default_logger_severity as set_default_logger_severity
from ._size import Size as Size
from ._tracer import Tracer as Tracer
from ._tracing import Trace as Trace
from ._transforms import custom_jvp as custom_jvp
from ._transforms import custom_vjp as custom_vjp
from ._transforms import grad as grad
from ._transforms import jvp as jvp
from ._transforms import value_and_grad as value_and_grad
from ._transforms import vjp as vjp
from ._transforms import vmap as vmap
from ._updates import at as at
from ._updates import dynamic_slice as dynamic_slice
from ._updates import dynamic_update_slice as dynamic_update_slice

bool = _dtypes.DType("bool")
uint8 = _dtypes.DType("u8")
uint16 = _dtypes.DType("u16")
uint32 = _dtypes.DType("u32")
uint64 = _dtypes.DType("u64")
int8 = _dtypes.DType("i8")
int16 = _dtypes.DType("i16")
int32 = _dtypes.DType("i32")
int64 = _dtypes.DType("i64")
float16 = _dtypes.DType("f16")
float32 = _dtypes.DType("f32")
float64 = _dtypes.DType("f64")
complex64 = _dtypes.DType("c64")
complex128 = _dtypes.DType("c128")
# NumPy has no such dtype until `ml_dtypes` is imported, and it compares equal to this name from then on.
bfloat16 = "bfloat16"

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        advice = "Write it in other functions, or use tl.host_call"
        is_numpy_s = not name.startswith("_") and name in vars(_np)
        reason = f"{_tracing.users_line()}: tenlift does not implement NumPy's `{name}`. {advice}"
        raise AttributeError(reason if is_numpy_s else f"module 'tenlift' has no attribute {name!r}", name=name)
