//! Checks the inputs of a call, and binds the symbols from them.
//!
//! Compiled code trusts its sizes and strides, so this is what keeps it in bounds. It allocates only to report.

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{DType, Error, Int, IntParts, Result, Scalar, Symbol, Tensor, View, bail, ensure, error};
use tenlift_graph::internal::*;
use tenlift_graph::{Graph, Kind, Lowering, Relation, Type};
use tenlift_loops::{Definition, Program, Step};

use crate::Layout;

/// The value of each symbol of a [`Signature`] at one call.
#[derive(Clone, Debug, Default)]
pub struct Sizes(Vec<i64>);

/// Whether code serves inputs that are valid.
#[derive(Debug, PartialEq, Eq)]
pub enum Fit {
    Serves,
    /// It was compiled for other strides.
    OtherStrides,
    /// A size is being broadcast, so the graph must be specialised on these values.
    Broadcasts(Vec<(Symbol, i64)>),
}

struct Input {
    name: String,
    ty: Type,
    strides: Option<Vec<Int>>,
}

/// Where a call gives a symbol's value.
enum Source {
    /// The axis has the size `scale * symbol + rest`, in terms of earlier symbols.
    Axis {
        input: usize,
        axis: usize,
        scale: Int,
        rest: Int,
    },
    Stride {
        input: usize,
        axis: usize,
    },
    Value {
        input: usize,
    },
}

/// What a graph needs of its inputs.
#[derive(Default)]
pub struct Signature {
    inputs: Vec<Input>,
    output_names: Vec<String>,
    /// A complex output lies in a real buffer, which has one more axis than its type.
    pub(crate) output_types: Vec<Type>,
    sources: Vec<Source>,
    /// Each symbol's place in `sources`. Those that the program computes come after its end.
    symbols: FxHashMap<Symbol, usize>,
    /// The inputs whose values are sizes.
    pub value_inputs: Vec<(usize, Symbol)>,
    pub checks: tenlift_graph::Sizes,
    /// The symbolic shapes that loops run over, each once.
    pub shapes: Vec<Vec<Int>>,
    /// Those of them that are not known until the program has computed a size.
    pub computed_shapes: Vec<Vec<Int>>,
    /// Whether a user's loops are among them, for which no shape rule has shown that sizes are not negative.
    pub has_user_loops: bool,
}

impl Signature {
    /// The signature of `graph` for inputs of these layouts. Those past the end of the list are row-major.
    pub fn new(graph: &Graph, layouts: &[Layout]) -> Signature {
        // A broadcast in a branch may need the graph specialised, which only the start of a call can have done.
        let local_checks = graph.walk().flat_map(|graph| &graph.sizes().local_checks);
        let local_checks = local_checks.filter(|it| it.relation == Relation::Broadcast && !it.is_computed());
        let local_checks = local_checks.cloned().collect();
        let mut signature = Signature {
            output_names: graph.outputs().iter().map(|output| output.name.clone()).collect(),
            output_types: graph.output_types(),
            checks: tenlift_graph::Sizes { checks: graph.sizes().checks.clone(), local_checks, ..Default::default() },
            has_user_loops: graph.walk().flat_map(|graph| graph.nodes()).any(|node| {
                matches!(node.kind, Kind::Op(op) if graph.registry()[op].lowering.as_ref().is_some_and(Lowering::is_guarded))
            }),
            ..Signature::default()
        };
        let mut unsolved = Vec::new();
        for (input, port) in graph.inputs().iter().enumerate() {
            let ty = graph.type_of(port.value).clone();
            if let Some(symbol) = &port.binds {
                signature.value_inputs.push((input, symbol.clone()));
                signature.define(symbol, Source::Value { input });
            }
            for (axis, size) in ty.shape.iter().enumerate() {
                match size.as_symbol() {
                    Some(symbol) => {
                        signature.define(symbol, Source::Axis { input, axis, scale: Int::ONE, rest: Int::ZERO })
                    }
                    None => unsolved.push((input, axis, size.clone())),
                }
            }
            let layout = layouts.get(input).cloned().unwrap_or_default();
            let strides = layout.strides(&port.name, &ty.shape);
            for (symbol, axis) in layout.symbols(&port.name).filter(|_| strides.is_some()) {
                signature.define(&symbol, Source::Stride { input, axis });
            }
            signature.inputs.push(Input { name: port.name.clone(), ty, strides });
        }
        loop {
            let known = signature.sources.len();
            unsolved.retain(|(input, axis, size)| !signature.solve(*input, *axis, size));
            if signature.sources.len() == known {
                return signature;
            }
        }
    }

    fn define(&mut self, symbol: &Symbol, source: Source) {
        self.symbols.entry(symbol.clone()).or_insert_with(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
    }

    /// Binds the one unknown symbol of an axis's size, if it is linear in that. Returns whether none is left.
    fn solve(&mut self, input: usize, axis: usize, size: &Int) -> bool {
        let unknown = |value: &Int| value.symbols().into_iter().find(|symbol| !self.symbols.contains_key(symbol));
        let Some(symbol) = unknown(size) else { return true };
        let (scale, rest) = size.split_multiples(&symbol.clone().into());
        let linear = unknown(&scale).is_none() && unknown(&rest).is_none();
        if linear {
            self.define(&symbol, Source::Axis { input, axis, scale, rest });
        }
        linear
    }

    /// Has each call check the shapes in `loops`. Index arithmetic overflows on a tensor past the limit, even one that
    /// fusion never stores. This also makes room for the symbols that `loops` computes.
    pub fn limit_shapes(&mut self, loops: &Program) {
        for symbol in Step::bindings(&loops.body).flat_map(|binding| &binding.symbols) {
            let next = self.symbols.len();
            self.symbols.entry(symbol.clone()).or_insert(next);
        }
        let mut shapes: Vec<Vec<Int>> = loops.tables.buffers.values().map(|buffer| buffer.shape.clone()).collect();
        if self.has_user_loops {
            for nest in Step::work(&loops.body) {
                if let Definition::Reduce { over, .. } = &nest.definition {
                    shapes.push(over.iter().map(|axis| axis.extent.clone()).collect());
                }
            }
            // The proofs that their indices are in range take every symbol to be within the limit.
            shapes.extend(self.value_inputs.iter().map(|(_, symbol)| vec![symbol.clone().into()]));
        }
        let mut known: FxHashSet<Vec<Int>> = self.inputs.iter().map(|input| input.ty.shape.clone()).collect();
        let is_plain = |size: &Int| size.as_constant().is_some();
        shapes.retain(|shape| !shape.iter().all(is_plain) && known.insert(shape.clone()));
        (self.computed_shapes, self.shapes) = shapes.into_iter().partition(|shape| shape.iter().any(Int::is_computed));
    }

    pub(crate) fn check_shape(&self, shape: &[Int], sizes: &Sizes) -> Result<()> {
        let mut elements = 1u64;
        for size in shape {
            let value = self.evaluate(size, sizes)?;
            if value < 0 && self.has_user_loops {
                return Err(negative_size(size, value));
            }
            elements = elements.saturating_mul(value.max(1) as u64);
        }
        let fits = elements <= MAX_TENSOR_BYTES;
        ensure!(fits, Limit, "a tensor of shape {shape:?} would pass the limit of {MAX_TENSOR_BYTES} bytes");
        Ok(())
    }

    /// The strides of each input that is not row-major.
    pub fn strides(&self) -> Vec<Option<Vec<Int>>> {
        self.inputs.iter().map(|input| input.strides.clone()).collect()
    }

    /// The name of the input at `position`.
    pub fn input_name(&self, position: usize) -> &str {
        &self.inputs[position].name
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// Gives a value to a symbol that the program computes.
    pub(crate) fn set(&self, symbol: &Symbol, value: i64, sizes: &mut Sizes) {
        sizes.0.resize(self.symbols.len(), 0);
        sizes.0[self.symbols[symbol]] = value;
    }

    /// The value of `symbol`, if the inputs or the program gave it one.
    pub fn size(&self, symbol: &Symbol, sizes: &Sizes) -> Option<i64> {
        sizes.0.get(*self.symbols.get(symbol)?).copied()
    }

    /// Every symbol that the inputs gave a value.
    pub fn all_sizes(&self, sizes: &Sizes) -> impl Iterator<Item = (&Symbol, i64)> {
        self.symbols.keys().filter_map(|symbol| Some((symbol, self.size(symbol, sizes)?)))
    }

    /// The value of a size.
    pub fn evaluate(&self, value: &Int, sizes: &Sizes) -> Result<i64> {
        value.evaluate_sizes(|symbol| self.size(symbol, sizes)).ok_or_else(|| {
            match value.symbols().into_iter().find(|symbol| !self.symbols.contains_key(symbol)) {
                Some(symbol) => error!(Input, "no input gives the size {symbol}"),
                None => error!(Limit, "the size {value} overflows"),
            }
        })
    }

    /// The values of the inputs that are sizes. Their dtypes and shapes must have been checked.
    #[inline]
    pub(crate) fn values(&self, inputs: &[View<'_>]) -> impl Iterator<Item = i64> {
        self.value_inputs.iter().map(|&(input, _)| value_of(&inputs[input]))
    }

    /// Checks the dtypes and shapes of `inputs`, and binds the symbols.
    pub fn read(&self, inputs: &[View<'_>], sizes: &mut Sizes) -> Result<()> {
        let (expected, given) = (self.inputs.len(), inputs.len());
        if let Some(Input { name, ty, .. }) = self.inputs.get(given) {
            bail!(Input, "input `{name}` ({ty}) is missing: the program takes {expected}, but {given} were given");
        }
        ensure!(expected == given, Input, "the program takes {expected} inputs, but {given} were given");
        for (input, view) in self.inputs.iter().zip(inputs) {
            if input.ty.dtype != view.dtype() || input.ty.rank() != view.shape().len() {
                return Err(mismatch(input, view));
            }
            Tensor::byte_size(view.dtype(), view.shape()).map_err(|error| error.context(&input.name))?;
        }
        sizes.0.clear();
        for source in &self.sources {
            let value = match source {
                Source::Axis { input, axis, scale, rest } => {
                    let scaled = (inputs[*input].shape()[*axis] as i64).saturating_sub(self.evaluate(rest, sizes)?);
                    scaled.checked_div(self.evaluate(scale, sizes)?).unwrap_or(0)
                }
                &Source::Stride { input, axis } => (inputs[input].stride(axis) as i64).saturating_abs(),
                &Source::Value { input } => value_of(&inputs[input]),
            };
            sizes.0.push(value.max(0));
        }
        for (input, symbol) in &self.value_inputs {
            let (name, value) = (&self.inputs[*input].name, value_of(&inputs[*input]));
            ensure!(value >= 0, Input, "input `{name}` is a size, and cannot be {value}");
            let agrees = self.size(symbol, sizes) == Some(value);
            ensure!(agrees, Input, "input `{name}` is {value}, but {}", self.explain(symbol, sizes));
        }
        for (position, (input, view)) in self.inputs.iter().zip(inputs).enumerate() {
            for (axis, (size, &actual)) in input.ty.shape.iter().zip(view.shape()).enumerate() {
                if self.evaluate(size, sizes)? == actual as i64 {
                    continue;
                }
                let elsewhere = size.symbols().into_iter().filter(|symbol| {
                    let source = &self.sources[self.symbols[symbol]];
                    !matches!(*source, Source::Axis { input, axis: own, .. } if (input, own) == (position, axis))
                });
                let reasons: String = elsewhere.map(|symbol| format!("; {}", self.explain(&symbol, sizes))).collect();
                bail!(Input, "{}{reasons}", mismatch(input, view));
            }
        }
        Ok(())
    }

    fn explain(&self, symbol: &Symbol, sizes: &Sizes) -> String {
        let position = self.symbols[symbol];
        let (value, name) = (sizes.0[position], |input: usize| &self.inputs[input].name);
        match self.sources[position] {
            Source::Axis { input, axis, .. } => format!("axis {axis} of `{}` makes {symbol} {value}", name(input)),
            Source::Stride { input, .. } | Source::Value { input } => {
                format!("`{}` makes {symbol} {value}", name(input))
            }
        }
    }

    /// As [`Signature::read`], and then tests the graph's checks and the strides.
    pub fn fit(&self, inputs: &[View<'_>], sizes: &mut Sizes) -> Result<Fit> {
        self.read(inputs, sizes)?;
        let broadcasts = self.checks.test(|symbol| self.size(symbol, sizes))?;
        if !broadcasts.is_empty() {
            return Ok(Fit::Broadcasts(broadcasts));
        }
        self.shapes.iter().try_for_each(|shape| self.check_shape(shape, sizes))?;
        let strides_match = self.inputs.iter().zip(inputs).all(|(input, view)| match &input.strides {
            None => view.is_row_major(),
            Some(_) if view.shape().contains(&0) => true,
            Some(strides) => strides.iter().enumerate().all(|(axis, stride)| {
                view.shape()[axis] == 1 || self.evaluate(stride, sizes).ok() == Some(view.stride(axis) as i64)
            }),
        });
        Ok(if strides_match { Fit::Serves } else { Fit::OtherStrides })
    }

    /// As [`Signature::fit`], for inputs that must be served.
    pub(crate) fn bind(&self, inputs: &[View<'_>], sizes: &mut Sizes) -> Result<()> {
        let fit = self.fit(inputs, sizes)?;
        ensure!(fit == Fit::Serves, Internal, "the code was specialised for other inputs: {fit:?}");
        Ok(())
    }
}

pub(crate) fn negative_size(size: &Int, value: i64) -> Error {
    error!(Input, "the inputs are too small: an axis of size {size} would have {value} elements")
}

fn mismatch(input: &Input, view: &View<'_>) -> Error {
    error!(Input, "input `{}` must be {}, not {view:?}", input.name, input.ty)
}

/// The value of an integer with no axes.
fn value_of(view: &View<'_>) -> i64 {
    let mut bytes = [0; 8];
    if view.shape().is_empty() {
        // SAFETY: a view with no axes has one element.
        unsafe { view.as_ptr().copy_to_nonoverlapping(bytes.as_mut_ptr(), view.dtype().size()) };
    }
    let value = Scalar::from_bits(view.dtype(), u64::from_le_bytes(bytes));
    if view.dtype() == DType::U64 { value.bits().try_into().unwrap_or(i64::MAX) } else { value.to() }
}
