//! All that follows from the sizes of a call: the tests that they must pass, and where each buffer lies in scratch.
//!
//! Each quantity is a word of one table, which the function `measure` fills in order, and which every exported function
//! starts by asking for. A word that is a test must not be negative.

use std::cell::RefCell;

use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_module::Linkage;
use rustc_hash::FxHashMap;
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::int::{Atom, Operation, Ranges};
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{Int, IntParts, Result, Symbol, Var, ensure};
use tenlift_loops::{Buffer, Check, Relation};
use tenlift_runtime::tape::Tape;

use crate::Source;
use crate::bounds::Bounds;
use crate::code::{Code, Unit};
use crate::services::{SHARE_BYTES, THREAD_GAP};

pub(crate) const MAX_BYTES: i64 = MAX_TENSOR_BYTES as i64;

/// A size that must not be negative, and the message if it is.
pub(crate) type Test = (Int, String);

/// The test of an axis's size.
pub(crate) fn test_of_extent(size: &Int) -> Test {
    (size.clone(), format!("the inputs are too small: an axis of size {size} would be negative"))
}

/// The tests of a shape that loops run over.
pub(crate) fn tests_of_shape(shape: &[Int], may_be_negative: bool) -> impl Iterator<Item = Test> {
    let elements: Int = shape.iter().map(|size| size.maximum(1)).product();
    let message = format!("a tensor of shape {shape:?} would pass the limit of {MAX_BYTES} bytes");
    shape.iter().filter(move |_| may_be_negative).map(test_of_extent).chain([(-elements + MAX_BYTES, message)])
}

/// The test that passes where [`Check::test`] does.
pub(crate) fn test_of_check(check: &Check) -> Test {
    let Check { relation, left, right, reason } = check;
    // This is 0 if the two are equal, and otherwise negative.
    let equal = |a: &Int, b: &Int| (a - b).minimum(b - a);
    let (margin, need) = match relation {
        Relation::AtMost => (right - left, "must be at most"),
        Relation::Broadcast if check.is_computed() => {
            let either = equal(left, &Int::ONE).maximum(equal(right, &Int::ONE));
            (equal(left, right).maximum(either), "does not broadcast with")
        }
        // The kernels take these to be equal, and nothing is here to compile others for a size that is 1.
        Relation::Broadcast => (equal(left, right), "broadcasts only if it is fixed when compiling, so it must equal"),
        Relation::Equal => (equal(left, right), "must equal"),
    };
    (margin, format!("{reason}: the size {left} {need} {right}"))
}

/// The words that `measure` works out. In a size, `Var(k)` stands for word `k`.
#[derive(Default)]
pub(crate) struct Table {
    /// Each word, with its error code if it is a test.
    words: Vec<(Int, Option<i64>)>,
    positions: FxHashMap<Int, usize>,
}

impl Table {
    /// The position of the word for `size`, which depends on no computed size.
    fn position(&mut self, size: &Int) -> usize {
        if let Some(position) = self.positions.get(size).copied().or(size.as_var().map(|var| var.0 as usize)) {
            return position;
        }
        // Quotients and the like recur, so each has a word of its own before those that use it.
        let parts: Vec<Int> = match size.as_atom() {
            Some(Atom::Apply(_, a, b)) => vec![a.clone(), b.clone()],
            Some(_) => Vec::new(),
            None => vec![size.clone()],
        };
        for atom in parts.iter().flat_map(Int::terms).flat_map(|term| &term.factors) {
            self.position(&atom.clone().into());
        }
        self.words.push((size.clone(), None));
        *self.positions.entry(size.clone()).or_insert(self.words.len() - 1)
    }

    /// `size` as a constant or a single word.
    fn word(&mut self, size: &Int) -> Int {
        if size.as_constant().is_some() { size.clone() } else { Var(self.position(size) as u32).into() }
    }

    fn require(&mut self, unit: &Unit, (margin, message): Test) -> Result<()> {
        ensure!(margin.as_constant().is_none_or(|margin| margin >= 0), Input, "{message}");
        if !Ranges::default().non_negative(&margin) {
            let position = self.position(&margin);
            self.words[position].1.get_or_insert_with(|| unit.error(message));
        }
        Ok(())
    }
}

/// An output, as the caller has to know it.
pub(crate) struct Output {
    /// The most that each axis can have. That is what it has, unless its size is computed.
    pub largest: Vec<Int>,
    pub bytes: Int,
    /// If its shape is computed, the word of the scratch from which a call leaves that.
    pub shape_at: Option<usize>,
}

/// Offsets count from the scratch's first aligned address. Each size in bytes is a constant or a word of the table.
pub(crate) struct Layout<'a> {
    /// What the caller's `sizes` hold.
    pub symbols: Vec<Symbol>,
    pub bounds: Bounds<'a>,
    pub table: RefCell<Table>,
    pub input_bytes: Vec<Int>,
    pub outputs: Vec<Output>,
    /// The offset of each of the plan's blocks.
    pub blocks: Vec<Int>,
    /// The offsets of the kernels' shared scratch, and of the one thread's if the caller brings no others.
    pub shared_scratch: Int,
    pub own_thread_scratch: Int,
    pub thread_stride: Int,
    pub scratch_bytes: Int,
    pub thread_scratch_bytes: Int,
}

impl<'a> Layout<'a> {
    pub fn new(source: &Source<'a>, tape: &Tape, unit: &Unit) -> Result<Layout<'a>> {
        let Source { module, plan, signature, .. } = *source;
        let (mut table, mut symbols, bounds) = (Table::default(), Vec::new(), Bounds::new(source.loops));
        let inputs: Vec<&Buffer> = module.inputs.iter().map(|&input| &module.buffers[input]).collect();
        for (position, input) in inputs.iter().enumerate() {
            let bound = signature.value_inputs.iter().filter(|it| it.0 == position).map(|it| it.1.clone());
            for symbol in input.shape.iter().flat_map(Int::symbols).chain(bound) {
                if !symbols.contains(&symbol) {
                    // Every proof takes a symbol not to be negative, so this test cannot be left to `require`.
                    let word = table.position(&symbol.clone().into());
                    table.words[word].1 = Some(unit.error(format_args!("the size {symbol} is negative")));
                    symbols.push(symbol);
                }
            }
        }
        let tests = (inputs.iter().flat_map(|input| tests_of_shape(&input.shape, true)))
            .chain(signature.checks.checks.iter().map(test_of_check))
            .chain(signature.shapes.iter().flat_map(|shape| tests_of_shape(shape, signature.has_user_loops)))
            .chain(tape.extents.iter().map(|&extent| test_of_extent(&tape.ints[extent])));
        tests.into_iter().try_for_each(|test| table.require(unit, test))?;

        // A size that only a branch needs may be negative at a call that takes the other.
        let most = |size: &Int| Ok(bounds.most(size)?.maximum(0));
        let largest = |buffer: &Buffer| buffer.shape.iter().map(most).collect::<Result<Vec<Int>>>();
        let bytes = |buffer: &Buffer| {
            largest(buffer).map(|shape| shape.iter().product::<Int>() * Int::from(buffer.dtype.size()))
        };
        let aligned = |bytes: Int| bytes.ceil_div(ALIGNMENT) * Int::from(ALIGNMENT);

        let (mut outputs, mut shape_words) = (Vec::new(), 0);
        for buffer in module.outputs.iter().map(|&output| &module.buffers[output]) {
            let shape_at = buffer.shape.iter().any(Int::is_computed).then_some(shape_words);
            shape_words += if shape_at.is_some() { buffer.shape.len() } else { 0 };
            let largest = largest(buffer)?;
            largest.iter().for_each(|size| _ = table.word(size));
            outputs.push(Output { largest, bytes: table.word(&bytes(buffer)?), shape_at });
        }
        let input_bytes = inputs.iter().map(|input| Ok(table.word(&bytes(input)?))).collect::<Result<_>>()?;

        // Each part is stacked as `Plan::stack` does it, but at the largest sizes, so nothing moves during a call.
        let (mut blocks, mut ends) = (vec![Int::ZERO; plan.blocks.len()], vec![Int::ZERO; plan.blocks.len()]);
        let (mut parts, mut top) = (Vec::from_iter(&plan.parts), aligned((8 * shape_words).into()));
        parts.sort_by_key(|part| part.arena);
        for sharing in parts.chunk_by(|a, b| a.arena == b.arena) {
            let base = top.clone();
            for position in sharing.iter().flat_map(|part| part.blocks.clone()) {
                let block = &plan.blocks[position];
                let below = block.above.iter().map(|&below| ends[below].clone());
                blocks[position] = below.reduce(|a, b| table.word(&a.maximum(b))).unwrap_or(base.clone());
                let end = &blocks[position] + table.word(&aligned(bytes(&module.buffers[block.buffer])?));
                ends[position] = table.word(&end);
            }
            let mut all: Vec<&Int> = sharing.iter().flat_map(|part| &ends[part.blocks.clone()]).collect();
            all.sort();
            all.dedup();
            top = all.into_iter().fold(top, |top, end| table.word(&top.maximum(end)));
        }

        let (mut shared, mut each) = (Int::ZERO, Int::ZERO);
        for kernel in crate::kernels_of(&tape.launches).into_iter().map(|position| &source.kernels[position]) {
            for (all, own) in [(&mut shared, &kernel.shared_scratch), (&mut each, &kernel.thread_scratch)] {
                let own = table.word(&aligned(most(own)?));
                *all = table.word(&all.maximum(own));
            }
        }
        let (own_thread_scratch, thread_stride) =
            (table.word(&(&top + shared)), table.word(&(each + SHARE_BYTES + THREAD_GAP)));
        // The caller's memory need not be aligned, so it has room to skip to an address that is.
        let thread_scratch_bytes = table.word(&(&thread_stride + Int::from(ALIGNMENT)));
        let scratch_bytes = table.word(&(&own_thread_scratch + &thread_scratch_bytes));
        let message = format!("the call needs over {MAX_BYTES} bytes of scratch memory");
        table.require(unit, (-&scratch_bytes + MAX_BYTES, message))?;
        Ok(Layout {
            symbols,
            bounds,
            table: table.into(),
            input_bytes,
            outputs,
            blocks,
            shared_scratch: top,
            own_thread_scratch,
            thread_stride,
            scratch_bytes,
            thread_scratch_bytes,
        })
    }

    /// Has `measure` fill `table`, and gives its error code.
    pub fn measure(&self, c: &Code<'_>, sizes: Value, table: Value) -> Value {
        c.call(c.unit.declare("measure", Linkage::Local), &[sizes, table])
    }

    /// The number of words in the table so far.
    pub fn words(&self) -> usize {
        self.table.borrow().words.len()
    }

    /// Reads a size that is not computed from a table that `measure` has filled.
    pub fn read(&self, c: &Code<'_>, table: Value, size: &Int) -> Value {
        size.as_constant().map_or_else(|| c.load(table, self.table.borrow_mut().position(size)), |it| c.number(it))
    }

    /// Defines `measure`, and the exported functions that only ask it. Nothing may add to the table after this.
    pub fn define(&self, unit: &Unit) -> Result<()> {
        let measured = |c: &Code<'_>, sizes, failure: i64| {
            let table = c.stack(self.words());
            c.return_if(self.measure(c, sizes, table), failure);
            table
        };
        for (name, bytes) in
            [("scratch_bytes", &self.scratch_bytes), ("thread_scratch_bytes", &self.thread_scratch_bytes)]
        {
            unit.function(name, Linkage::Export, |c, [sizes]| self.read(c, measured(c, sizes, 0), bytes))?;
        }
        unit.function("output_bytes", Linkage::Export, |c, [sizes, wanted]| {
            let table = measured(c, sizes, 0);
            for (position, output) in (0..).zip(&self.outputs) {
                c.return_if(c.equal(c.low_half(wanted), position as i64), self.read(c, table, &output.bytes));
            }
            c.number(0)
        })?;
        unit.function("output_shape", Linkage::Export, |c, [sizes, scratch, wanted, shape]| {
            let table = measured(c, sizes, -1);
            for (position, Output { largest, shape_at, .. }) in (0..).zip(&self.outputs) {
                c.when(c.equal(c.low_half(wanted), position as i64), || {
                    c.return_if(c.equal(shape, 0), largest.len() as i64);
                    for (axis, size) in largest.iter().enumerate() {
                        c.store(shape, axis, self.read(c, table, size));
                        if let Some(at) = shape_at {
                            c.when(scratch, || c.store(shape, axis, c.load(c.aligned(scratch), at + axis)));
                        }
                    }
                    c.return_with(largest.len() as i64);
                });
            }
            c.number(-1)
        })?;

        let Table { words, positions } = &*self.table.borrow();
        for (word, _) in words {
            let unknown = word.as_symbol().filter(|symbol| !self.symbols.contains(symbol));
            ensure!(unknown.is_none(), Input, "no input gives the size {word}");
        }
        unit.function("measure", Linkage::Local, |c, [sizes, table]| {
            if !self.symbols.is_empty() {
                c.return_if(c.equal(sizes, 0), unit.error("`sizes` is NULL"));
            }
            for (position, (word, error)) in words.iter().enumerate() {
                let value = evaluate(c, word, &|atom| match atom {
                    Atom::Symbol(symbol) => self.symbols.iter().position(|it| it == symbol).map(|at| c.load(sizes, at)),
                    Atom::Var(var) => Some(c.load(table, var.0 as usize)),
                    _ => positions.get(&atom.clone().into()).filter(|&&at| at < position).map(|&at| c.load(table, at)),
                });
                c.store(table, position, value);
                error.iter().for_each(|&error| c.return_if(c.less(value, 0), error));
            }
            c.number(0)
        })?;
        Ok(())
    }
}

/// Code for [`IntParts::evaluate`], which returns an error on overflow. `known` gives every atom but an operation.
pub(crate) fn evaluate(c: &Code<'_>, size: &Int, known: &dyn Fn(&Atom) -> Option<Value>) -> Value {
    let checked = |(result, overflows): (Value, Value)| {
        c.return_if(overflows, c.unit.error("the sizes are so large that one that follows from them overflows"));
        result
    };
    let factor = |atom: &Atom| {
        known(atom).unwrap_or_else(|| {
            let Atom::Apply(operation, a, b) = atom else { unreachable!("a size has only symbols") };
            let (a, b) = (evaluate(c, a, known), evaluate(c, b, known));
            // Division rounds down, and by zero gives 0.
            let (divisor, is_zero) = (c.max(b, 1), c.less(b, 1));
            let is_below = || c.less(c.rem(a, divisor), 0);
            match operation {
                Operation::Min => c.min(a, b),
                Operation::Max => c.max(a, b),
                Operation::Div => c.select(is_zero, 0, c.sub(c.div(a, divisor), c.select(is_below(), 1, 0))),
                Operation::Mod => c.add(c.rem(a, divisor), c.select(is_below(), divisor, 0)),
            }
        })
    };
    let products = size.terms().iter().map(|term| {
        let coefficient = (term.coefficient != 1).then(|| c.number(term.coefficient));
        let product = coefficient.into_iter().chain(term.factors.iter().map(factor)).reduce(|a, b| {
            let product = c.builder.borrow_mut().ins().smul_overflow(a, b);
            checked(product)
        });
        product.expect("a term has a factor")
    });
    let offset = (size.offset() != 0).then(|| c.number(size.offset()));
    let sum = offset.into_iter().chain(products).reduce(|a, b| {
        let sum = c.builder.borrow_mut().ins().sadd_overflow(a, b);
        checked(sum)
    });
    sum.unwrap_or_else(|| c.number(0))
}
