//! Runs a flattened nest, checking every access.
//!
//! Both sides of a branch are evaluated. An operation that fails gives zero, and only then is the statement traced,
//! to see whether the failure reaches what it stores. So a tape has no jumps, and is as long as its expression.

use std::borrow::Cow;

use tenlift_core::{DType, Error, Result, Scalar, Tensor, ensure, error};

use super::HostFunction;
use super::arithmetic::{self, Sum};
use super::tape::{Access, Action, Code, Instruction, Node, Op, Slot};
use crate::FaultId;

/// The elements of one buffer, in row-major order.
pub(super) struct Memory<'a> {
    name: &'a str,
    dtype: DType,
    shape: Vec<usize>,
    bytes: Cow<'a, [u8]>,
    /// Which elements hold something. `None` if the buffer came complete.
    written: Option<Vec<bool>>,
}

fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).map_err(|_| error!(Limit, "cannot allocate {len} bytes"))?;
    elements.resize(len, value);
    Ok(elements)
}

/// The index of the element at `position` in row-major order.
pub fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (index, size) in index.iter_mut().zip(shape).rev() {
        (*index, position) = (position % size, position / size);
    }
    index
}

impl<'a> Memory<'a> {
    pub(super) fn holding(name: &'a str, tensor: &'a Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        Memory { name, dtype, shape, bytes: tensor.bytes().into(), written: None }
    }

    pub(super) fn unwritten(name: &'a str, dtype: DType, shape: Vec<usize>) -> Result<Self> {
        let bytes = Tensor::byte_size(dtype, &shape)?;
        let written = Some(filled(false, bytes / dtype.size())?);
        Ok(Memory { name, dtype, shape, bytes: filled(0, bytes)?.into(), written })
    }

    pub(super) fn into_tensor(self) -> Result<Tensor> {
        self.check_complete()?;
        Tensor::from_storage(self.dtype, &self.shape, self.bytes.into_owned())
    }

    fn to_tensor(&self) -> Result<Tensor> {
        self.check_complete()?;
        Tensor::from_storage(self.dtype, &self.shape, self.bytes.to_vec())
    }

    fn check_complete(&self) -> Result<()> {
        let Some(position) = self.written.iter().flatten().position(|written| !written) else { return Ok(()) };
        Err(error!(Internal, "`{}`{:?} is never written", self.name, unravel(position, &self.shape)))
    }

    #[inline(always)]
    fn read(&self, position: usize) -> Option<u64> {
        if let Some(written) = &self.written
            && !written[position]
        {
            return None;
        }
        let bytes: &[u8] = &self.bytes;
        Some(match self.dtype.size() {
            1 if matches!(self.dtype, DType::Bool) => (bytes[position] != 0).into(),
            1 => bytes[position].into(),
            2 => u16::from_le_bytes(bytes.as_chunks().0[position]).into(),
            4 => u32::from_le_bytes(bytes.as_chunks().0[position]).into(),
            _ => u64::from_le_bytes(bytes.as_chunks().0[position]),
        })
    }

    #[inline(always)]
    fn write(&mut self, position: usize, bits: u64) {
        let bytes = self.bytes.to_mut();
        match self.dtype.size() {
            1 => bytes[position] = bits as u8,
            2 => bytes.as_chunks_mut().0[position] = (bits as u16).to_le_bytes(),
            4 => bytes.as_chunks_mut().0[position] = (bits as u32).to_le_bytes(),
            _ => bytes.as_chunks_mut().0[position] = bits.to_le_bytes(),
        }
        if let Some(written) = &mut self.written {
            written[position] = true;
        }
    }
}

pub(super) struct Machine<'a, 'h> {
    pub code: &'a Code,
    pub memories: Vec<Memory<'a>>,
    pub host: &'a mut HostFunction<'h>,
    pub fault: &'a dyn Fn(FaultId) -> Error,
    pub backwards: bool,
    pub values: Vec<u64>,
    /// For each slot, the position in its tape of the failure that it depends on. Set only while tracing.
    pub causes: Vec<Option<usize>>,
    pub sum: Sum,
}

impl Machine<'_, '_> {
    pub(super) fn run(&mut self) -> Result<()> {
        self.execute(&self.code.hoisted);
        self.block(&self.code.body)
    }

    fn block(&mut self, block: &[Node]) -> Result<()> {
        for node in block {
            if !self.execute(&node.tape) {
                self.trace(node)?;
            }
            match node.action {
                Action::For { var, begin, end, independent, ref hoisted, ref body } => {
                    let (begin, end) = (self.values[begin] as i64, self.values[end] as i64);
                    let backwards = independent && self.backwards;
                    for value in begin..end {
                        self.values[var] = (if backwards { end - 1 - (value - begin) } else { value }) as u64;
                        self.execute(hoisted);
                        self.block(body)?;
                    }
                }
                Action::If { condition, ref then, ref otherwise } => {
                    self.block(if self.values[condition] != 0 { then } else { otherwise })?
                }
                Action::Declare(memory) => self.memories[memory].written.iter_mut().for_each(|all| all.fill(false)),
                Action::Store { access, reduce: None, value } => self.store(access, self.values[value])?,
                Action::Store { access, reduce: Some(op), value } => {
                    let old = self.load(access).ok_or_else(|| self.bad_access(access))?;
                    let dtype = self.memories[access.memory].dtype;
                    self.store(access, arithmetic::binary(op.binary(), dtype, old, self.values[value]))?
                }
                Action::Add(dtype, value) => self.sum.add(arithmetic::to_float(dtype, self.values[value])),
                Action::StoreSum(dtype, access) => {
                    let sum = std::mem::take(&mut self.sum).value();
                    self.store(access, arithmetic::from_float(dtype, sum))?
                }
                Action::Call { function, ref inputs, ref outputs } => self.call(function, inputs, outputs)?,
            }
        }
        Ok(())
    }

    /// Whether nothing failed.
    #[inline(always)]
    fn execute(&mut self, tape: &[Instruction]) -> bool {
        let mut succeeded = true;
        for instruction in tape {
            let bits = self.result(instruction);
            succeeded &= bits.is_some();
            self.values[instruction.result] = bits.unwrap_or(0);
        }
        succeeded
    }

    #[inline(always)]
    fn result(&self, instruction: &Instruction) -> Option<u64> {
        let (values, [a, b, c]) = (self.values.as_slice(), instruction.operands);
        let (a, b, c) = (values[a], values[b], values[c]);
        Some(match instruction.op {
            Op::Affine => a.wrapping_mul(b).wrapping_add(c),
            Op::Index(operation) => operation.evaluate(a as i64, b as i64) as u64,
            Op::Unary(op, dtype) => arithmetic::unary(op, dtype, a),
            Op::Binary(op, dtype) => arithmetic::binary(op, dtype, a, b),
            Op::MulAdd(dtype) => arithmetic::mul_add(dtype, a, b, c),
            Op::Cast(from, to) => Scalar::from_bits(from, a).cast(to).bits(),
            Op::Select | Op::Branch if a != 0 => b,
            Op::Select | Op::Branch => c,
            Op::Load(access) => return self.load(access),
            Op::Checked(_) => return (0..b as i64).contains(&(a as i64)).then_some(a),
            Op::NonZero(_) => return (a != 0).then_some(a),
        })
    }

    /// The error that `node` raises, unless all that failed in its tape is on the side of a branch not taken.
    fn trace(&mut self, node: &Node) -> Result<()> {
        for (position, instruction) in node.tape.iter().enumerate() {
            let [condition, then, otherwise] = instruction.operands;
            let inherited = match instruction.op {
                Op::Branch => self.cause(&[condition, if self.values[condition] != 0 { then } else { otherwise }]),
                Op::Load(access) => self.cause(&self.code.indices[access.span()]),
                _ => self.cause(&instruction.operands),
            };
            let fails = matches!(instruction.op, Op::Load(_) | Op::Checked(_) | Op::NonZero(_))
                && self.result(instruction).is_none();
            self.causes[instruction.result] = inherited.or(fails.then_some(position));
        }
        let cause = match node.action {
            Action::For { begin, end, .. } => self.cause(&[begin, end]),
            Action::If { condition: value, .. } | Action::Add(_, value) => self.cause(&[value]),
            Action::Store { access, value, .. } => self.cause(&self.code.indices[access.span()]).or(self.causes[value]),
            Action::Declare(_) | Action::Call { .. } | Action::StoreSum(..) => None,
        };
        match cause.map(|position| node.tape[position].op) {
            Some(Op::Load(access)) => Err(self.bad_access(access)),
            Some(Op::Checked(fault) | Op::NonZero(fault)) => Err((self.fault)(fault)),
            _ => Ok(()),
        }
    }

    fn cause(&self, slots: &[Slot]) -> Option<usize> {
        slots.iter().find_map(|&slot| self.causes[slot])
    }

    #[inline(always)]
    fn position(&self, access: Access) -> Option<usize> {
        let (indices, values) = (&self.code.indices[access.span()], self.values.as_slice());
        let shape = self.memories[access.memory].shape.as_slice();
        let (mut position, mut axis) = (0, 0);
        while axis < access.rank {
            let index = values[indices[axis]];
            if index >= shape[axis] as u64 {
                return None;
            }
            position = position * shape[axis] + index as usize;
            axis += 1;
        }
        Some(position)
    }

    #[inline(always)]
    fn load(&self, access: Access) -> Option<u64> {
        self.memories[access.memory].read(self.position(access)?)
    }

    fn store(&mut self, access: Access, bits: u64) -> Result<()> {
        let position = self.position(access).ok_or_else(|| self.bad_access(access))?;
        self.memories[access.memory].write(position, bits);
        Ok(())
    }

    fn bad_access(&self, access: Access) -> Error {
        let Memory { name, shape, .. } = &self.memories[access.memory];
        let indices: Vec<i64> = self.code.indices[access.span()].iter().map(|&slot| self.values[slot] as i64).collect();
        match self.position(access) {
            Some(_) => error!(Internal, "`{name}`{indices:?} is read before it is written"),
            None => error!(Internal, "`{name}`{indices:?} is out of bounds: its shape is {shape:?}"),
        }
    }

    fn call(&mut self, function: u32, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        let arguments: Vec<_> = inputs.iter().map(|&input| self.memories[input].to_tensor()).collect::<Result<_>>()?;
        let types: Vec<_> =
            outputs.iter().map(|&output| (self.memories[output].dtype, self.memories[output].shape.clone())).collect();
        let results = (self.host)(function, &arguments, &types)?;
        let given = results.iter().map(|result| (result.dtype(), result.shape()));
        let fits = given.eq(types.iter().map(|(dtype, shape)| (*dtype, &shape[..])));
        ensure!(fits, Host, "host function {function} gave {results:?}, where {types:?} is needed");
        for (&output, result) in outputs.iter().zip(results) {
            let memory = &mut self.memories[output];
            memory.bytes.to_mut().copy_from_slice(result.bytes());
            memory.written.iter_mut().for_each(|all| all.fill(true));
        }
        Ok(())
    }
}
