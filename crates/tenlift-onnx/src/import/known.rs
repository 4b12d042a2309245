//! Works out the elements of a small value while the graph is being built.
//!
//! It reads the graph's own nodes, so no importer needs a second form for shapes. Integer ops have symbolic rules,
//! composites are decomposed to reach them, and anything else on constants goes to the interpreter.
//!
//! An element that only a call can tell gets a stand-in, which ops may move but not compute with. So of a shape such as
//! `[batch, predicted length, 64]`, two sizes stay known.

use std::borrow::Cow;
use std::cell::{LazyCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenlift_core::int::Computed;
use tenlift_core::{DType, Int, IntParts, Result, Symbol, Tensor};
use tenlift_graph::internal::*;
use tenlift_graph::{Arg, Builder, Call, Definition, Kind, Type, Value, Values};

use super::Need;
use super::symbolic::{self, Table};

/// The most elements in an input that a program is specialised on. Larger ones are data.
const MAX_DECIDING_INPUT: usize = 1024;
/// The most elements in a value that is computed on the way to a shape.
pub const MAX_ELEMENTS: usize = 1 << 16;
/// The most elements in a value that may be partly known: enough for the padding of every axis.
const MAX_STAND_INS: usize = 2 * tenlift_core::limits::MAX_RANK;

/// Whether `element` stands in for one that only a call can tell.
pub fn is_stand_in(element: &Int) -> bool {
    element.as_symbol().is_some_and(|symbol| symbol.is_computed() && symbol.name().starts_with('?'))
}

#[derive(Clone)]
pub enum Known {
    Constant(Tensor),
    /// Integers or `bool`s, which may be symbolic.
    Table(Rc<Table>),
}

impl Known {
    /// The elements as integers.
    pub fn elements(&self) -> Cow<'_, [Int]> {
        match self {
            Known::Constant(tensor) => tensor.scalars().map(|scalar| scalar.to::<i64>().into()).collect(),
            Known::Table(table) => Cow::Borrowed(&table.elements),
        }
    }

    /// The elements, if any of them may be symbolic.
    pub fn sizes(&self) -> &[Int] {
        match self {
            Known::Constant(_) => &[],
            Known::Table(table) => &table.elements,
        }
    }

    /// How many of the elements are not zero.
    pub fn count_nonzero(&self) -> usize {
        match self {
            Known::Constant(tensor) => tensor.scalars().filter(|scalar| scalar.to()).count(),
            Known::Table(table) => table.elements.iter().filter(|element| !element.is(0)).count(),
        }
    }

    /// The elements, unless one is symbolic.
    pub fn to_tensor(&self, dtype: DType) -> Result<Option<Tensor>> {
        match self {
            Known::Constant(tensor) => Ok(Some(tensor.clone())),
            Known::Table(table) => {
                let numbers: Option<Vec<i64>> = table.elements.iter().map(Int::as_constant).collect();
                numbers.map(|numbers| Tensor::from_fn(dtype, &table.shape, |at| numbers[at].into())).transpose()
            }
        }
    }

    fn to_table(&self) -> Option<Rc<Table>> {
        match self {
            Known::Table(table) => Some(table.clone()),
            Known::Constant(tensor) if tensor.dtype().is_float() || tensor.len() > MAX_ELEMENTS => None,
            Known::Constant(tensor)
                if tensor.dtype() == DType::U64 && tensor.scalars().any(|it| it.to::<i64>() < 0) =>
            {
                None
            }
            Known::Constant(tensor) => {
                Some(Rc::new(Table { shape: tensor.shape().to_vec(), elements: self.elements().into_owned() }))
            }
        }
    }
}

/// Why a value is not known.
#[derive(Clone)]
pub enum Unknown {
    /// It would be, given these.
    Needs(Rc<[Need]>),
    /// It depends on a large input, or on a value that a loop carries.
    Data,
}

type Outcome = Result<Known, Unknown>;

enum Step {
    Done(Outcome),
    /// This value must be worked out first.
    First(Value),
}

pub struct Evaluator<'a> {
    builder: &'a Builder,
    outcomes: RefCell<FxHashMap<Value, Outcome>>,
    /// For a result of a composite: the value that its decomposition gave.
    decomposed: RefCell<FxHashMap<Value, Value>>,
    /// Why each stand-in and each computed size is not a constant. One that is not listed depends on data.
    causes: RefCell<FxHashMap<Symbol, Unknown>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(builder: &'a Builder) -> Self {
        Self { builder, outcomes: RefCell::default(), decomposed: RefCell::default(), causes: RefCell::default() }
    }

    /// The elements of `value`, or why they are not known. An error is a fault of the model: an index out of range.
    pub fn evaluate(&self, value: Value) -> Result<Outcome> {
        Ok(self.partly(value)?.and_then(|known| self.wholly(known)))
    }

    /// The `count` integers in `value`, with stand-ins for those that are not known.
    pub fn elements(&self, value: Value, count: usize) -> Result<Vec<Int>> {
        Ok(match self.partly(value)? {
            Ok(known) => known.elements().into_owned(),
            Err(unknown) => (0..count).map(|_| self.stand_in(&unknown)).collect(),
        })
    }

    /// Notes why the computed symbols in `size` are not constants, unless that has been noted.
    pub fn explain(&self, size: &Int, cause: &Unknown) {
        for symbol in size.symbols().into_iter().filter(Symbol::is_computed) {
            self.causes.borrow_mut().entry(symbol).or_insert_with(|| cause.clone());
        }
    }

    fn stand_in(&self, cause: &Unknown) -> Int {
        let element = Symbol::computed(&format!("?{}", self.causes.borrow().len())).into();
        self.explain(&element, cause);
        element
    }

    fn wholly(&self, known: Known) -> Outcome {
        match &known {
            Known::Table(table) if table.elements.iter().any(is_stand_in) => Err(self.without_shapes(&table.elements)),
            _ => Ok(known),
        }
    }

    /// A table of stand-ins for `value`, if it may be on its way to a shape.
    fn stand_ins(&self, value: Value, unknown: Unknown) -> Outcome {
        let ty = self.builder.type_of(value);
        match (ty.static_shape(), ty.elements().as_constant()) {
            (Some(shape), Some(count)) if !ty.dtype.is_float() && count as usize <= MAX_STAND_INS => {
                Ok(Known::Table(Rc::new(Table {
                    shape,
                    elements: (0..count).map(|_| self.stand_in(&unknown)).collect(),
                })))
            }
            _ => Err(unknown),
        }
    }

    fn partly(&self, value: Value) -> Result<Outcome> {
        self.builder.check_usable(value)?;
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            if self.outcomes.borrow().contains_key(&next) {
                pending.pop();
                continue;
            }
            match self.step(next)? {
                Step::Done(outcome) => {
                    let outcome = outcome.or_else(|unknown| self.stand_ins(next, unknown));
                    self.outcomes.borrow_mut().insert(next, outcome);
                }
                Step::First(operand) => pending.push(operand),
            }
        }
        Ok(self.outcomes.borrow()[&value].clone())
    }

    /// What would make constants of `sizes`.
    pub fn without_shapes<'s>(&self, sizes: impl IntoIterator<Item = &'s Int>) -> Unknown {
        let (mut symbols, mut needs) = (BTreeSet::new(), BTreeSet::new());
        for symbol in sizes.into_iter().flat_map(Int::symbols) {
            match self.causes.borrow().get(&symbol) {
                Some(Unknown::Needs(more)) => needs.extend(more.iter().cloned()),
                _ if symbol.is_computed() => return Unknown::Data,
                _ => drop(symbols.insert(Int::from(symbol))),
            }
        }
        self.builder.inspect(|graph| {
            let open = graph.inputs().iter().filter(|input| graph.type_of(input.value).static_shape().is_none());
            let binders =
                symbols.iter().map(|it| open.clone().find(|input| graph.type_of(input.value).shape.contains(it)));
            // A symbol that no input binds stands for a broadcast, which any of them may have gone into.
            let inputs = binders.collect::<Option<Vec<_>>>().unwrap_or_else(|| open.collect());
            needs.extend(inputs.into_iter().map(|input| Need::Shape(input.name.clone())));
        });
        if needs.is_empty() { Unknown::Data } else { Unknown::Needs(needs.into_iter().collect()) }
    }

    fn step(&self, value: Value) -> Result<Step> {
        let ty = self.builder.type_of(value);
        let elements = ty.elements().as_constant().map(|count| count as usize);
        Ok(Step::Done(match self.builder.definition(value) {
            Definition::Scalar(only) => Ok(Known::Constant(Tensor::from_fn(ty.dtype, &[], |_| only)?)),
            Definition::Size(size) => Ok(Known::Table(Rc::new(Table { shape: Vec::new(), elements: vec![size] }))),
            Definition::Constant(tensor) => Ok(Known::Constant(tensor)),
            Definition::Input if elements.map_or(ty.rank() == 1, |count| count <= MAX_DECIDING_INPUT) => {
                Err(self.builder.inspect(|graph| match graph.inputs().iter().find(|input| input.value == value) {
                    Some(input) => Unknown::Needs([Need::Value(input.name.clone())].into()),
                    None => Unknown::Data,
                }))
            }
            Definition::Result(_) if elements.is_none_or(|count| count <= MAX_ELEMENTS) => {
                return self.result(value, &ty);
            }
            _ => Err(Unknown::Data),
        }))
    }

    fn result(&self, value: Value, ty: &Type) -> Result<Step> {
        let outcome = |value| self.outcomes.borrow().get(&value).cloned();
        if let Some(&same) = self.decomposed.borrow().get(&value) {
            return Ok(outcome(same).map_or(Step::First(same), Step::Done));
        }
        let Some(call) = self.builder.inspect(|graph| graph.call(graph.producer(value)?)) else {
            // The result of an `if` may become known once its condition is.
            let branch = |node: &tenlift_graph::Node| matches!(node.kind, Kind::If { .. }).then(|| node.operands()[0]);
            let Some(condition) = self.builder.inspect(|graph| branch(graph.producer(value)?)) else {
                return Ok(Step::Done(Err(Unknown::Data)));
            };
            let cause = |outcome: Outcome| outcome.and_then(|known| self.wholly(known)).and(Err(Unknown::Data));
            return Ok(outcome(condition).map(cause).map_or(Step::First(condition), Step::Done));
        };
        let (mut operands, mut needs) = (Vec::new(), BTreeSet::new());
        for operand in call.operands() {
            match outcome(operand) {
                None => return Ok(Step::First(operand)),
                Some(Ok(known)) => operands.push(known),
                Some(Err(Unknown::Needs(more))) => needs.extend(more.iter().cloned()),
                Some(Err(Unknown::Data)) => return Ok(Step::Done(Err(Unknown::Data))),
            }
        }
        if !needs.is_empty() {
            return Ok(Step::Done(Err(Unknown::Needs(needs.into_iter().collect()))));
        }
        let Some(shape) = ty.static_shape() else { return Ok(Step::Done(Err(self.without_shapes(&ty.shape)))) };
        let (results, call) = (Values::from(call.results()), call.with_results(Values::new()));
        let tables: Option<Vec<Rc<Table>>> = operands.iter().map(Known::to_table).collect();
        if let Some(tables) = tables.filter(|_| !ty.dtype.is_float()) {
            let given = || tables.iter().flat_map(|table| &table.elements);
            let cause = LazyCell::new(|| {
                let is_small = shape.iter().product::<usize>() <= MAX_STAND_INS;
                (is_small && given().any(|element| element.as_constant().is_none()))
                    .then(|| self.without_shapes(given()))
            });
            let unknown = || (*cause).as_ref().map(|cause| self.stand_in(cause));
            if let Some(elements) = symbolic::apply(&call, &tables, ty.dtype, &shape, &unknown) {
                return Ok(Step::Done(Ok(Known::Table(Rc::new(Table { shape: shape.clone(), elements })))));
            }
            if call.definition().lowering.is_none() {
                self.decomposed.borrow_mut().extend(results.into_iter().zip(self.builder.decompose(&call)?));
                return Ok(Step::First(self.decomposed.borrow()[&value]));
            }
        }
        let position = results.iter().position(|&result| result == value).unwrap_or(0);
        self.interpret(&call, &operands, position).map(Step::Done)
    }

    fn interpret(&self, call: &Call, operands: &[Known], position: usize) -> Result<Outcome> {
        let attributes = call.args().iter().flat_map(Arg::items);
        let attributes = attributes.filter_map(|arg| if let Arg::Int(size) = arg { Some(size) } else { None });
        let tables =
            operands.iter().filter_map(|known| if let Known::Table(table) = known { Some(table) } else { None });
        let sizes = attributes.chain(tables.flat_map(|table| &table.elements));
        if sizes.clone().any(|size| size.as_constant().is_none()) {
            return Ok(Err(self.without_shapes(sizes)));
        }
        let alone = Builder::new("known", self.builder.registry().clone());
        let mut constants = Values::new();
        for (known, operand) in operands.iter().zip(call.operands()) {
            constants.extend(known.to_tensor(self.builder.dtype(operand))?.map(|tensor| alone.constant(tensor)));
        }
        alone.output("value", alone.reapply(call.with_operands(&constants))?[position])?;
        Ok(Ok(Known::Constant(tenlift_transform::evaluate(&alone.finish()?, &[])?.remove(0))))
    }
}
