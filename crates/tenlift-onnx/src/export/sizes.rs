//! Symbolic sizes, as the nodes that compute them from the inputs' shapes.
//!
//! Each is computed once, in the outermost graph, where every subgraph can see it. One that depends on data is
//! computed where it is used.

use tenlift_core::int::{Atom, Operation, Ranges};
use tenlift_core::{DType, Int, IntParts, Result, Symbol, bail};
use tenlift_graph::internal::*;
use tenlift_graph::{Graph, Type};

use super::{Wire, Writer};
use crate::import::ASSUMED;

/// Where a symbol gets its value.
#[derive(Clone)]
pub enum Binding {
    Axis(Wire, usize),
    /// An integer input with no axes.
    Value(Wire),
    Broadcast(Vec<Int>),
    /// Nowhere: the nodes are only being tried, and will be thrown away.
    Trial,
}

impl Writer {
    /// Notes the symbols that `graph` defines, given the wires of its inputs. Those already known keep their source.
    pub(super) fn bind_symbols(&self, graph: &Graph, inputs: &[Wire]) {
        let bindings = &mut self.state.borrow_mut().bindings;
        for (symbol, members) in &graph.sizes().broadcasts {
            bindings.entry(symbol.clone()).or_insert_with(|| Binding::Broadcast(members.clone()));
        }
        for (input, &wire) in graph.inputs().iter().zip(inputs) {
            let axes = graph.type_of(input.value).shape.iter().enumerate();
            let axes = axes.filter_map(|(axis, size)| Some((size.as_symbol()?, Binding::Axis(wire, axis))));
            for (symbol, binding) in axes.chain(input.binds.iter().map(|symbol| (symbol, Binding::Value(wire)))) {
                bindings.entry(symbol.clone()).or_insert(binding);
            }
        }
    }

    /// Notes that each of the `varying` symbols is now the size of an axis of one of `wires`, which have these types.
    pub(super) fn bind_varying(&self, varying: &[Symbol], wires: &[Wire], types: &[Type]) {
        for (&wire, ty) in wires.iter().zip(types) {
            let axes = ty.shape.iter().enumerate().filter_map(|(axis, size)| Some((axis, size.as_symbol()?)));
            let bound = axes.filter(|(_, symbol)| varying.contains(symbol));
            self.state.borrow_mut().bindings.extend(bound.map(|(axis, it)| (it.clone(), Binding::Axis(wire, axis))));
        }
    }

    /// Notes that `symbols` are the elements of `sizes`.
    pub(super) fn bind_elements(&self, symbols: &[Symbol], sizes: Wire) {
        let vector = self.op("Reshape", [self.cast(sizes, self.type_of(sizes).dtype, DType::I64), self.ints(&[-1])]);
        for (position, symbol) in (0i64..).zip(symbols) {
            let element = self.typed(self.op("Gather", [vector, self.scalar(position)]), &Type::scalar(DType::I64));
            self.state.borrow_mut().bindings.insert(symbol.clone(), Binding::Value(element));
        }
    }

    /// `result`, by way of nodes that fail at a call which `graph` was not imported for. Nothing else would stop that
    /// call, and its shapes would not be those of the model that was imported.
    pub(super) fn unless_assumption_breaks(&self, graph: &Graph, result: Wire) -> Result<Wire> {
        let assumed = graph.sizes().checks.iter().filter(|check| check.reason.contains(ASSUMED));
        let Some(slack) = assumed.map(|check| (&check.right - &check.left).minimum(0)).reduce(|a, b| a + b) else {
            return Ok(result);
        };
        // A tensor of this length is empty, or else cannot be made. Expanding to an empty shape changes nothing.
        let empty = self.op("ConstantOfShape", [self.sizes(&[slack])?]);
        let empty = self.node("Reshape", [empty, self.ints(&[0])]).attribute("allowzero", 1).output();
        Ok(self.op("Expand", [result, self.cast(empty, DType::F32, DType::I64)]))
    }

    /// The `i64` vector of these sizes.
    pub fn sizes(&self, sizes: &[Int]) -> Result<Wire> {
        if let Some(numbers) = sizes.iter().map(Int::as_constant).collect::<Option<Vec<_>>>() {
            return Ok(self.ints(&numbers));
        }
        let parts: Result<Vec<Wire>> = sizes.iter().map(|size| self.compute(size)).collect();
        Ok(match parts?[..] {
            [only] => only,
            ref parts => self.node("Concat", parts.to_vec()).attribute("axis", 0).output(),
        })
    }

    /// A size, as an `i64` with no axes.
    pub fn size(&self, size: &Int) -> Result<Wire> {
        match size.as_constant() {
            Some(number) => Ok(self.scalar(number)),
            None => Ok(self.op("Squeeze", [self.sizes(std::slice::from_ref(size))?, self.ints(&[0])])),
        }
    }

    /// `size` as a vector of one element.
    fn compute(&self, size: &Int) -> Result<Wire> {
        if let Some(&known) = self.state.borrow().sizes.get(size) {
            return Ok(known);
        }
        if size.is_computed() {
            return self.nodes_for(size);
        }
        let inner = self.state.borrow_mut().open.split_off(1);
        let (wire, state) = (self.nodes_for(size), &mut *self.state.borrow_mut());
        state.open.extend(inner);
        wire.inspect(|&wire| _ = state.sizes.insert(size.clone(), wire))
    }

    fn nodes_for(&self, size: &Int) -> Result<Wire> {
        let combine = |op_type, parts: Vec<Int>| {
            let wires: Vec<Wire> = parts.iter().map(|part| self.compute(part)).collect::<Result<_>>()?;
            Ok(wires[1..].iter().fold(wires[0], |total, &next| self.op(op_type, [total, next])))
        };
        match (size.as_atom(), size.terms()) {
            (Some(atom), _) => self.atom(atom),
            (None, []) => Ok(self.ints(&[size.offset()])),
            (None, [term]) if size.offset() == 0 => {
                let coefficient = (term.coefficient != 1).then(|| term.coefficient.into());
                combine("Mul", term.factors.iter().cloned().map(Int::from).chain(coefficient).collect())
            }
            (None, terms) => {
                let offset = (size.offset() != 0).then(|| size.offset().into());
                combine("Add", terms.iter().cloned().map(Int::from).chain(offset).collect())
            }
        }
    }

    fn atom(&self, atom: &Atom) -> Result<Wire> {
        let binding = match atom {
            Atom::Apply(operation, a, b) => return self.operation(*operation, a, b),
            Atom::Symbol(symbol) => self.state.borrow().bindings.get(symbol).cloned(),
            Atom::Var(_) | Atom::Data(_) => None,
        };
        Ok(match binding {
            Some(Binding::Axis(input, axis)) => {
                self.node("Shape", [input]).attribute("start", axis).attribute("end", axis + 1).output()
            }
            Some(Binding::Value(input)) => {
                self.op("Unsqueeze", [self.cast(input, self.type_of(input).dtype, DType::I64), self.ints(&[0])])
            }
            // Broadcasting a vector of each length leaves the rule, and the error, to whoever runs the model.
            Some(Binding::Broadcast(members)) => {
                let grow =
                    |vector, member| Ok::<_, tenlift_core::Error>(self.op("Expand", [vector, self.compute(member)?]));
                self.op("Shape", [members.iter().try_fold(self.scalar(0u8), grow)?])
            }
            Some(Binding::Trial) => self.ints(&[1]),
            None => bail!(Unsupported, "no input has an axis of just the size {}", Int::from(atom.clone())),
        })
    }

    /// Ours rounds down and gives 0 for a divisor of 0, where ONNX truncates and fails.
    fn operation(&self, operation: Operation, a: &Int, b: &Int) -> Result<Wire> {
        let (first, ranges) = (self.compute(a)?, Ranges::default());
        let divisor = || self.compute(&b.maximum(1));
        let quotient = match operation {
            Operation::Min => return Ok(self.op("Min", [first, self.compute(b)?])),
            Operation::Max => return Ok(self.op("Max", [first, self.compute(b)?])),
            Operation::Mod => return Ok(self.op("Mod", [first, divisor()?])),
            Operation::Div if ranges.non_negative(a) => self.op("Div", [first, divisor()?]),
            Operation::Div => {
                self.op("Div", [self.op("Sub", [first, self.op("Mod", [first, divisor()?])]), divisor()?])
            }
        };
        Ok(if ranges.at_most(&Int::ONE, b) {
            quotient
        } else {
            self.op("Mul", [quotient, self.compute(&b.minimum(1))?])
        })
    }
}
