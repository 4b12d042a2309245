"""tenlift compiles tensor programs to native CPU code inside your process, in milliseconds.

`load` runs an ONNX model or a text graph. `jit` compiles a Python function over the ops of this module, and `grad` and
`vmap` transform one. Inputs are NumPy arrays or any DLPack arrays, and are not copied. Tensors come back as NumPy's.
"""

from . import _dtypes
from . import loops as loops
from ._array_api import arange as arange
from ._array_api import asarray as asarray
from ._array_api import einsum as einsum
from ._array_api import full_like as full_like
from ._array_api import nonzero as nonzero
from ._array_api import ones as ones
from ._array_api import ones_like as ones_like
from ._array_api import split as split
from ._array_api import transpose as transpose
from ._array_api import zeros as zeros
from ._array_api import zeros_like as zeros_like
from ._control import cond as cond
from ._control import fori_loop as fori_loop
from ._control import host_call as host_call
from ._control import while_loop as while_loop
from ._custom import custom_op as custom_op
from ._errors import Error as Error
from ._errors import TracingError as TracingError
from ._jit import Jitted as Jitted
from ._jit import jit as jit
from ._native import Program as Program
from ._native import __version__ as __version__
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

bool = _dtypes.from_name("bool")
uint8 = _dtypes.from_name("u8")
uint16 = _dtypes.from_name("u16")
uint32 = _dtypes.from_name("u32")
uint64 = _dtypes.from_name("u64")
int8 = _dtypes.from_name("i8")
int16 = _dtypes.from_name("i16")
int32 = _dtypes.from_name("i32")
int64 = _dtypes.from_name("i64")
float16 = _dtypes.from_name("f16")
float32 = _dtypes.from_name("f32")
float64 = _dtypes.from_name("f64")
# NumPy has no such dtype until `ml_dtypes` is imported, and it compares equal to this name from then on.
bfloat16 = "bfloat16"
