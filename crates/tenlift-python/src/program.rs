//! Models, and the programs that are compiled from them. The GIL is released around whatever may take long.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tenlift::{Format, Loader, Options, Port, Stage, Tensor};
use tenlift_core::buffers::untangle;

use crate::arrays::{Borrowed, Inputs, to_ndarray, views};
use crate::errors::{OrRaise, throw};
use crate::gil;
use crate::options::{HostFunctions, options};
use crate::registry::current;

/// A graph with its constants.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Model(pub tenlift::Model);

/// The contents of external data files, by name.
type External = HashMap<String, PyBackedBytes>;

fn loader(external: External) -> Loader {
    let loader = Loader::default().registry(current());
    external.into_iter().fold(loader, |loader, (name, contents)| loader.external_data(&name, contents))
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn from_path(py: Python<'_>, path: PathBuf, external: External) -> PyResult<Model> {
        gil::release(py, || loader(external).load(path)).map(Model).or_raise()
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: PyBackedBytes, external: External) -> PyResult<Model> {
        gil::release(py, || loader(external).load_bytes(bytes)).map(Model).or_raise()
    }

    fn with_sizes(&self, py: Python<'_>, sizes: HashMap<String, usize>) -> PyResult<Model> {
        let sizes: Vec<_> = sizes.iter().map(|(name, &size)| (name.as_str(), size)).collect();
        gil::release(py, || self.0.with_sizes(&sizes)).map(Model).or_raise()
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = gil::release(py, || self.0.to_bytes()).or_raise()?;
        // Unlike `PyBytes::new`, this raises `MemoryError`.
        PyBytes::new_with(py, bytes.len(), |room| {
            room.copy_from_slice(&bytes);
            Ok(())
        })
    }

    /// Feeds the graph and its constants to one of `hashlib`'s hashers, a piece at a time.
    fn digest(&self, hasher: &Bound<'_, PyAny>) -> PyResult<()> {
        let (text, tensors) =
            tenlift_graph::text::print(&*self.0.graph().or_raise()?, "weights", |name, _| name.into());
        hasher.call_method1("update", (text.as_bytes(),))?;
        for (_, tensor) in tensors {
            tensor.bytes().chunks(1 << 16).try_for_each(|piece| hasher.call_method1("update", (piece,)).map(drop))?;
        }
        Ok(())
    }

    fn compile_to(&self, directory: PathBuf, name: &str, keywords: Bound<'_, PyDict>) -> PyResult<()> {
        let (options, _) = options(&keywords)?;
        gil::release(keywords.py(), || self.0.compile_to(directory, name, &options)).or_raise()
    }

    /// With `now`, compiles for row-major inputs. Otherwise the first call compiles for the inputs that it is given.
    fn compile(&self, keywords: Bound<'_, PyDict>, now: bool) -> PyResult<Program> {
        Program::new(
            keywords,
            |options| if now { self.0.compile(options) } else { tenlift::Program::new(&self.0, options) },
        )
    }
}

/// A model as native code. Any number of threads may call it at once. It can be pickled, and works after `fork`.
#[pyclass(frozen, weakref, module = "tenlift")]
pub(crate) struct Program {
    pub program: tenlift::Program,
    input_names: Vec<Py<PyString>>,
    output_names: Vec<Py<PyString>>,
    /// The inputs and the outputs as Python sees them, once it has asked. A caller may look at them at every step.
    ports: [PyOnceLock<Py<PyTuple>>; 2],
    keywords: Py<PyDict>,
    host_functions: HostFunctions,
    /// Whether the graph says all that the program does, as it does not for loops that were written by hand.
    has_graph: bool,
    /// The programs in which optional inputs are fed, by the tuple of their names.
    fed: Py<PyDict>,
}

/// The most sets of optional inputs that a program keeps code for.
const MOST_FED: usize = 16;

impl Program {
    pub fn new(
        keywords: Bound<'_, PyDict>,
        make: impl FnOnce(&Options) -> tenlift::Result<tenlift::Program> + Send,
    ) -> PyResult<Program> {
        let (py, (options, host_functions)) = (keywords.py(), options(&keywords)?);
        let program = gil::release(py, || make(&options)).or_raise()?;
        let names = |ports: &[Port]| ports.iter().map(|port| PyString::intern(py, port.name()).unbind()).collect();
        let (input_names, output_names) = (names(program.inputs()), names(program.outputs()));
        Ok(Program {
            program,
            input_names,
            output_names,
            ports: [PyOnceLock::new(), PyOnceLock::new()],
            keywords: keywords.unbind(),
            host_functions,
            has_graph: true,
            fed: PyDict::new(py).unbind(),
        })
    }

    pub fn without_graph(self) -> Program {
        Program { has_graph: false, ..self }
    }

    fn model(&self) -> PyResult<&tenlift::Model> {
        if !self.has_graph {
            throw!(
                Unsupported,
                "a program made of tensor expressions cannot be saved or pickled: build it again instead"
            );
        }
        Ok(self.program.model())
    }

    #[inline]
    pub fn outputs_of(&self, py: Python<'_>, inputs: &[Borrowed<'_>]) -> tenlift::Result<Vec<Tensor>> {
        let views = views(inputs);
        gil::release(py, || self.program.call(&views))
    }

    /// Another program, if `given` names inputs that have initialisers, which are constants in this one.
    #[inline]
    fn feeding<'py>(&self, given: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Program>>> {
        let (py, model) = (given.py(), self.program.model());
        let (Some(header), Ok(given)) = (model.onnx_header(), given.cast::<PyDict>()) else { return Ok(None) };
        if given.len() <= self.input_names.len() {
            return Ok(None);
        }
        let is_fed =
            |name: &&str| given.contains(name).unwrap_or(false) && model.inputs().iter().all(|it| it.name() != *name);
        let names: Vec<&str> = header.optional_inputs.iter().map(|input| &*input.name).filter(is_fed).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let (key, known) = (PyTuple::new(py, &names)?, self.fed.bind(py));
        if let Some(program) = known.get_item(&key)? {
            return Ok(Some(program.cast_into()?));
        }
        let make = |options: &Options| tenlift::Program::new(&model.with_inputs(&names)?, options);
        let program = Bound::new(py, Program::new(self.keywords.bind(py).clone(), make)?)?;
        if known.len() >= MOST_FED {
            known.clear();
        }
        known.set_item(key, &program).map(|()| Some(program))
    }

    /// The inputs, from a mapping of their names or a sequence.
    #[inline]
    fn inputs_in<'py>(&self, given: &Bound<'py, PyAny>) -> PyResult<Inputs<'py>> {
        let ports = self.program.inputs();
        let mut inputs = Inputs::new();
        let mut add = |position: usize, array: &Bound<'py, PyAny>| {
            Borrowed::new(array, ports.get(position).and_then(Port::dtype)).map(|input| inputs.push(input))
        };
        if let Ok(dict) = given.cast::<PyDict>() {
            for (position, name) in self.input_names.iter().enumerate() {
                match dict.get_item(name)? {
                    Some(array) => add(position, &array)?,
                    None => return self.arranged(dict),
                }
            }
            return if dict.len() == ports.len() { Ok(inputs) } else { self.arranged(dict) };
        }
        if given.is_instance_of::<PyTuple>() || given.is_instance_of::<pyo3::types::PyList>() {
            given.try_iter()?.enumerate().try_for_each(|(position, array)| add(position, &array?))?;
            return Ok(inputs);
        }
        if !given.hasattr("keys")? {
            throw!(Input, "the inputs must be a dict by name or a list, not {}", given.get_type().name()?);
        }
        self.inputs_in(&given.py().get_type::<PyDict>().call1((given,))?)
    }

    /// The slow way, which says what is missing or unknown.
    #[cold]
    fn arranged<'py>(&self, dict: &Bound<'py, PyDict>) -> PyResult<Inputs<'py>> {
        let arrays =
            self.program.arrange(dict.copy()?.iter().map(|(name, array)| (name.to_string(), array))).or_raise()?;
        arrays.iter().map(|array| Borrowed::new(array, None)).collect()
    }

    fn ports<'py>(&self, py: Python<'py>, side: usize) -> PyResult<Bound<'py, PyList>> {
        let port = |port: &Port| {
            // A bare symbol has no quotes, so that it can be given to `sizes` or `hints`.
            let text = |size: &tenlift::Int| size.as_symbol().map_or_else(|| size.to_string(), |it| it.name().into());
            let shape =
                port.shape().map(|shape| shape.iter().map(|size| (size.as_constant(), text(size))).collect::<Vec<_>>());
            py.import("tenlift._programs")?
                .call_method1("port", (port.name(), port.dtype().map(|dtype| dtype.name()), shape))
        };
        let all =
            || [self.program.inputs(), self.program.outputs()][side].iter().map(port).collect::<PyResult<Vec<_>>>();
        let ports = self.ports[side].get_or_try_init(py, || PyTuple::new(py, all()?).map(Bound::unbind))?;
        Ok(ports.bind(py).to_list())
    }
}

#[pymethods]
impl Program {
    /// Runs the program on a dict of arrays by name, or a list in order. Gives a dict of NumPy arrays, in the order of
    /// the graph's outputs. Inputs are not copied.
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        if let Some(other) = self.feeding(inputs)? {
            return other.get().run(inputs);
        }
        let (py, outputs) = (inputs.py(), PyDict::new(inputs.py()));
        for (name, tensor) in self.output_names.iter().zip(self.outputs_of(py, &self.inputs_in(inputs)?).or_raise()?) {
            outputs.set_item(name, to_ndarray(py, tensor)?)?;
        }
        Ok(outputs)
    }

    /// As `run`, from arrays in order to a list of arrays.
    #[pyo3(signature = (*inputs))]
    fn __call__<'py>(&self, inputs: &Bound<'py, PyTuple>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = inputs.py();
        self.outputs_of(py, &self.inputs_in(inputs)?)
            .or_raise()?
            .into_iter()
            .map(|tensor| to_ndarray(py, tensor))
            .collect()
    }

    /// As `run`, into writable C-contiguous arrays of the caller's. One may be the very array of an input, which is
    /// then updated in place, and must otherwise overlap nothing.
    fn run_into(&self, inputs: &Bound<'_, PyAny>, outputs: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        if let Some(other) = self.feeding(inputs)? {
            return other.get().run_into(inputs, outputs);
        }
        let (py, inputs) = (inputs.py(), self.inputs_in(inputs)?);
        let outputs = outputs.iter().map(Borrowed::output).collect::<PyResult<Inputs<'_>>>()?;
        // SAFETY: each output is writable. As with NumPy's own functions, other threads are the caller's to keep away.
        let (read, mut written) = unsafe { untangle(&views(&inputs), &views(&outputs)) }.or_raise()?;
        gil::release(py, || self.program.call_in_place(&read, &mut written)).or_raise()
    }

    /// The name, dtype and shape of each input.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.ports(py, 0)
    }

    /// The name, dtype and shape of each output.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.ports(py, 1)
    }

    /// The `metadata_props` of an ONNX model.
    #[getter]
    fn metadata(&self) -> BTreeMap<String, String> {
        self.program.model().metadata().clone()
    }

    /// Of an ONNX file: the fields of `ModelMetadata`, and the inputs, optional inputs and outputs that it declares.
    #[getter]
    fn _header<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let size = |size: &Option<tenlift::Int>| {
            size.as_ref().map(|size| (size.as_constant(), size.as_symbol().map(|symbol| symbol.name().to_owned())))
        };
        let port = |port: &tenlift::onnx::Declared| {
            let shape = port.shape.as_ref().map(|shape| shape.iter().map(size).collect::<Vec<_>>());
            (port.name.clone(), port.dtype.map(|dtype| dtype.name()), shape)
        };
        let header = self.program.model().onnx_header().map(|it| {
            let about =
                (&it.producer_name, &it.graph_name, &it.domain, &it.description, &it.graph_description, it.version);
            (
                about,
                [&it.inputs, &it.optional_inputs, &it.outputs].map(|ports| ports.iter().map(port).collect::<Vec<_>>()),
            )
        });
        pyo3::IntoPyObjectExt::into_bound_py_any(header, py)
    }

    /// The number of threads that a call may use.
    #[getter]
    fn threads(&self) -> usize {
        self.program.threads()
    }

    /// How many compiled forms the program holds: one for each pattern of strides or of broadcasting.
    #[getter]
    fn specializations(&self, py: Python<'_>) -> usize {
        gil::release(py, || self.program.specializations())
    }

    /// A stage of the compiler (graph, optimized, loops, fused, scheduled, plan, clif, asm or all) as text, dot or html.
    #[pyo3(signature = (stage = "scheduled", format = "text", inputs = None))]
    fn dump(&self, py: Python<'_>, stage: &str, format: &str, inputs: Option<&Bound<'_, PyAny>>) -> PyResult<String> {
        let stages = if stage == "all" { Stage::ALL.to_vec() } else { vec![stage.parse().or_raise()?] };
        let format = match format {
            "text" => Format::Text,
            "dot" => Format::Dot,
            "html" => Format::Html,
            _ => throw!(Input, "unknown format `{format}`: expected text, dot or html"),
        };
        let inputs = inputs.map(|inputs| self.inputs_in(inputs)).transpose()?;
        let views = inputs.as_deref().map(views);
        gil::release(py, || self.program.dump(&stages, format, views.as_deref())).or_raise()
    }

    /// Compares compiled code with the interpreter. Gives a description of the first value that differs, or `None`.
    fn check(&self, inputs: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
        let (py, inputs) = (inputs.py(), self.inputs_in(inputs)?);
        let views = views(&inputs);
        Ok(gil::release(py, || self.program.check(&views))
            .or_raise()?
            .difference
            .map(|difference| difference.to_string()))
    }

    /// Calls the program for about `seconds`, and gives the time of each stage of the compiler and of each kernel.
    #[pyo3(signature = (inputs, seconds = 0.5))]
    fn profile<'py>(&self, inputs: &Bound<'py, PyAny>, seconds: f64) -> PyResult<Bound<'py, PyAny>> {
        let (py, inputs) = (inputs.py(), self.inputs_in(inputs)?);
        let Ok(duration) = Duration::try_from_secs_f64(seconds) else { throw!(Input, "{seconds} is not a duration") };
        let views = views(&inputs);
        let profile = gil::release(py, || self.program.profile(&views, duration)).or_raise()?;
        let stages: Vec<_> = profile.stages.iter().map(|(name, time)| (*name, time.as_secs_f64())).collect();
        let bounds: Vec<_> = (1..8).map(|doublings| (1 << doublings, profile.speedup_bound(1 << doublings))).collect();
        let kernels = profile
            .kernels
            .into_iter()
            .map(|it| (it.name, it.ops, it.launches, it.time.as_secs_f64(), it.operations, it.bytes, it.tasks));
        py.import("tenlift._programs")?
            .call_method1("profile", (stages, kernels.collect::<Vec<_>>(), profile.scratch_bytes, bounds))
    }

    /// Saves the graph and its constants as `.tl` or `.onnx`, by the extension of `path`.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let model = self.model()?;
        gil::release(py, || model.save(path)).or_raise()
    }

    /// Frees the scratch memory that calls keep. The next call allocates it again.
    fn release(&self, py: Python<'_>) {
        gil::release(py, || self.program.release());
    }

    /// The model and the options that the program was made from.
    #[getter]
    fn _source<'py>(&self, py: Python<'py>) -> PyResult<(Model, Bound<'py, PyDict>)> {
        Ok((Model(self.model()?.clone()), self.keywords.bind(py).copy()?))
    }

    /// The bytes of the constants and of the idle scratch.
    #[getter]
    fn _held_bytes(&self) -> usize {
        self.program.constant_bytes() + self.program.scratch_bytes()
    }

    /// A host function may lead back to the program. The function's own references then break the cycle.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.host_functions.iter().try_for_each(|function| visit.call(&**function))?;
        visit.call(&self.fed)?;
        visit.call(&self.keywords)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let bytes = Model(self.model()?.clone()).to_bytes(py)?;
        (py.import("tenlift._programs")?.getattr("unpickle")?, (bytes, &self.keywords)).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        let list = |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        format!("Program(({}) -> ({}))", list(self.program.inputs()), list(self.program.outputs()))
    }
}
