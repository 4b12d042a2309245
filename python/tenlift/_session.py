"""ONNX Runtime's Python interface, so that an application switches with `import tenlift as onnxruntime`."""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _dtypes
from ._errors import Error
from ._programs import Port, load

_PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Its type is a string such as `tensor(float)`, and a size that has no name is `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What an ONNX file says about its model."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class GraphOptimizationLevel(enum.IntEnum):
    """tenlift compiles a model in the same way at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """tenlift runs one kernel at a time in either mode."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The rest steer ONNX Runtime's own machinery, and may be set freely."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level = -1
    enable_cpu_mem_arena = True
    enable_mem_pattern = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


def get_available_providers() -> list[str]:
    """The one provider that tenlift has."""
    return [_PROVIDER]


def get_device() -> str:
    """The device that tenlift runs on."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: a session logs nothing."""


def disable_telemetry_events() -> None:
    """Has no effect: tenlift has no telemetry."""


def _described(declared: tuple[str, str | None, Any], port: Port | None = None) -> NodeArg:
    """A port as the file declares it, or where that says nothing, as it was compiled."""
    name, dtype, sizes = declared
    known = str(_dtypes.from_name(dtype) if dtype else port and port.dtype).replace("None", "undefined")
    if sizes is None:
        shape = [size if isinstance(size, int) else None for size in (port and port.shape) or ()]
    else:
        shape = [size and (size[1] or size[0]) for size in sizes]
    return NodeArg(name, f"tensor({_TYPE_NAMES.get(known, known)})", list(shape))


class InferenceSession:
    """An ONNX model, from its path or its bytes, with the interface of `onnxruntime.InferenceSession`.

    `sess_options` may be ONNX Runtime's own. A provider other than the CPU's is passed over with a warning.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Any] | None = None,
        **tuning: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)
        self._program = load(path_or_bytes, self._options.intra_op_num_threads or None)
        if (header := self._program._header) is None:
            raise Error("a session needs an ONNX model: `load` runs a text graph", "input")
        about, (inputs, optional, outputs) = header
        self._meta = ModelMetadata(*about, custom_metadata_map=self._program.metadata)  # type: ignore[misc]
        self._inputs, self._optional = list(map(_described, inputs)), list(map(_described, optional))
        self._outputs = list(map(_described, outputs, self._program.outputs))
        self._dtypes = {name: dtype for name, dtype, _ in inputs + optional}
        self._scalars = {name for name, _, sizes in inputs + optional if sizes is not None and not sizes}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them. An input is an array, or nested lists of numbers."""
        feed = dict(input_feed)
        for name, value in feed.items():
            if isinstance(value, list) and (dtype := self._dtypes.get(name)):
                feed[name] = np.array(value, _dtypes.from_name(dtype))
            if name in self._scalars and np.shape(value) == (1,):
                feed[name] = np.reshape(feed[name], ())
        outputs = self._program.run(feed)
        try:
            return [outputs[name] for name in output_names or outputs]
        except KeyError as unknown:
            raise Error(f"there is no output {unknown}; the outputs are ({', '.join(outputs)})", "input") from None

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a call must give."""
        return list(self._inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a call may give."""
        return list(self._optional)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in order."""
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about its model."""
        return self._meta

    def get_session_options(self) -> Any:
        """The options that the session was given."""
        return self._options

    def get_providers(self) -> list[str]:
        """The one provider that tenlift has."""
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """That provider has no options."""
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[str | tuple[str, Any]] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        """Warns of each provider other than the CPU's."""
        for name in (provider if isinstance(provider, str) else provider[0] for provider in providers or ()):
            if name != _PROVIDER:
                warnings.warn(f"the provider {name} is not available, so {_PROVIDER} is used", stacklevel=2)
