//! Translates a legal function to Cranelift's IR: its structure here, and its instructions in the modules beside.
//!
//! The vector IR is in SSA form already, with block parameters, so blocks are written directly.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self as clif, AbiParam, BlockArg, InstBuilder, types};
use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;

use super::isa::Machine;
use crate::ir::{Block, Callee, Function, Inst, Lane, Type, Value};

type Arguments = SmallVec<[BlockArg; 8]>;

pub(super) struct Translator<'a> {
    pub source: &'a Function,
    pub machine: &'a Machine,
    pub cursor: FuncCursor<'a>,
    values: SecondaryMap<Value, PackedOption<clif::Value>>,
}

pub(super) fn translate(source: &Function, machine: &Machine) -> clif::Function {
    let parameters = &source[Function::BODY].parameters;
    let signature = signature(machine, parameters.iter().map(|&value| source.ty(value)), Type::I32);
    let mut function = clif::Function::with_name_signature(clif::UserFuncName::testcase(&source.name), signature);
    for &bytes in source.slots.values() {
        function.create_sized_stack_slot(clif::StackSlotData::new(clif::StackSlotKind::ExplicitSlot, bytes, 4));
    }
    let values = SecondaryMap::with_capacity(source.nodes.len());
    let mut translator = Translator { source, machine, cursor: FuncCursor::new(&mut function), values };
    let entry = translator.new_block(parameters);
    translator.cursor.insert_block(entry);
    translator.block(Function::BODY);
    let success = translator.cursor.ins().iconst(types::I32, 0);
    translator.cursor.ins().return_(&[success]);
    function
}

/// Cranelift's name for `ty`.
pub(super) fn clif_type(ty: Type) -> clif::Type {
    let lane = match ty.lane {
        Lane::I32 => types::I32,
        Lane::I64 => types::I64,
        Lane::F32 => types::F32,
        Lane::F64 => types::F64,
    };
    lane.by(ty.lanes.into()).expect("a type has a power of two of lanes")
}

fn signature(machine: &Machine, parameters: impl Iterator<Item = Type>, result: Type) -> clif::Signature {
    let mut signature = clif::Signature::new(machine.isa.default_call_conv());
    signature.params.extend(parameters.map(|ty| AbiParam::new(clif_type(ty))));
    signature.returns.extend((result != Type::VOID).then(|| AbiParam::new(clif_type(result))));
    signature
}

impl Translator<'_> {
    /// The translation of `value`. A constant is made afresh, so that it can become an operand and hold no register.
    pub fn value(&mut self, value: Value) -> clif::Value {
        let ty = self.source.ty(value);
        match self.source[value] {
            Inst::Constant(bits) if ty.is_vector() => self.vector_constant(ty, |_| bits),
            Inst::Constant(bits) => match ty.lane {
                Lane::F32 => self.cursor.ins().f32const(Ieee32::with_bits(bits as u32)),
                Lane::F64 => self.cursor.ins().f64const(Ieee64::with_bits(bits)),
                Lane::I32 | Lane::I64 => self.cursor.ins().iconst(clif_type(ty), bits as i64),
            },
            Inst::Lanes(ref lanes) => self.vector_constant(ty, |lane| lanes[lane]),
            Inst::SlotAddress(slot) => self.cursor.ins().stack_addr(types::I64, clif::StackSlot::new(slot.index()), 0),
            Inst::FunctionAddress(position) => {
                let function = self.import(position, signature(self.machine, std::iter::empty(), Type::VOID));
                self.cursor.ins().func_addr(types::I64, function)
            }
            _ => self.values[value].expect("a value is defined before it is used"),
        }
    }

    pub fn vector_constant(&mut self, ty: Type, bits: impl Fn(usize) -> u64) -> clif::Value {
        let bytes = (0..ty.lanes.into()).flat_map(|lane| bits(lane).to_le_bytes().into_iter().take(ty.lane.bytes()));
        let constant = self.cursor.func.dfg.constants.insert(bytes.collect());
        self.cursor.ins().vconst(clif_type(ty), constant)
    }

    /// The same bits as `ty`.
    pub fn cast(&mut self, ty: clif::Type, value: clif::Value) -> clif::Value {
        if self.cursor.func.dfg.value_type(value) == ty {
            return value;
        }
        self.cursor.ins().bitcast(ty, clif::MemFlagsData::new().with_endianness(clif::Endianness::Little), value)
    }

    /// The bytes of `a` and then `b` at `sources`.
    pub fn shuffle_bytes(&mut self, a: clif::Value, b: clif::Value, sources: [u8; 16]) -> clif::Value {
        let (a, b) = (self.cast(types::I8X16, a), self.cast(types::I8X16, b));
        let sources = self.cursor.func.dfg.immediates.push(sources.as_slice().into());
        self.cursor.ins().shuffle(a, b, sources)
    }

    /// A scalar that is zero if `value` is. A comparison is repeated, so that its flags are used and no mask is made.
    pub fn truth(&mut self, value: Value) -> clif::Value {
        match self.source[value] {
            Inst::Compare(condition, a, b) => self.compare(condition, a, b),
            _ => self.value(value),
        }
    }

    fn arguments(&mut self, values: &[Value]) -> Arguments {
        values.iter().map(|&value| self.value(value).into()).collect()
    }

    /// A block, not yet in the layout, that defines `parameters`.
    fn new_block(&mut self, parameters: &[Value]) -> clif::Block {
        let block = self.cursor.func.dfg.make_block();
        for &value in parameters {
            self.values[value] =
                self.cursor.func.dfg.append_block_param(block, clif_type(self.source.ty(value))).into();
        }
        block
    }

    fn import(&mut self, position: u32, signature: clif::Signature) -> clif::FuncRef {
        let function = &mut *self.cursor.func;
        let name =
            clif::ExternalName::User(function.declare_imported_user_function(clif::UserExternalName::new(0, position)));
        let signature = function.import_signature(signature);
        function.import_function(clif::ExtFuncData { name, signature, colocated: true, patchable: false })
    }

    /// Translates the instructions of `block`, and returns what it yields.
    fn block(&mut self, block: Block) -> Arguments {
        let source = self.source;
        for &value in &source[block].body {
            match source[value] {
                Inst::Loop { begin, end, step, ref initial, body, ref results } => {
                    let (head, exit) = (self.new_block(&source[body].parameters), self.new_block(results));
                    let (begin, carried) = (self.value(begin), self.arguments(initial));
                    self.iterate(begin, end, &carried, head, exit);
                    self.cursor.insert_block(head);
                    let carried = self.block(body);
                    let index = self.value(source[body].parameters[0]);
                    let next = self.cursor.ins().iadd_imm_s(index, i64::from(step));
                    self.iterate(next, end, &carried, head, exit);
                    self.cursor.insert_block(exit);
                }
                Inst::If { condition, unlikely, then, otherwise, ref results } => {
                    let (first, second, join) = (self.new_block(&[]), self.new_block(&[]), self.new_block(results));
                    let condition = self.truth(condition);
                    self.cursor.ins().brif(condition, first, &[], second, &[]);
                    for (start, side) in [(first, then), (second, otherwise)] {
                        self.cursor.insert_block(start);
                        let yields = self.block(side);
                        self.cursor.ins().jump(join, &yields);
                    }
                    if unlikely {
                        self.cursor.func.layout.set_cold(first);
                    }
                    self.cursor.insert_block(join);
                }
                Inst::Return(status) => {
                    let (status, unreachable) = (self.value(status), self.new_block(&[]));
                    self.cursor.ins().return_(&[status]);
                    self.cursor.insert_block(unreachable);
                }
                Inst::Call(callee, ref arguments) => {
                    self.values[value] = self.call(callee, arguments, source.ty(value)).into()
                }
                Inst::Load { address, storage, extent, .. } => {
                    self.values[value] = self.load(source.ty(value), address, storage, extent).into();
                }
                Inst::Store { address, storage, value, .. } => self.store(value, address, storage),
                // Cranelift has no such hint.
                Inst::Prefetch(_) => {}
                ref inst => self.values[value] = self.compute(inst, source.ty(value)).into(),
            }
        }
        self.arguments(&source[block].yields)
    }

    /// Goes to `head` with `index` if that is below `end`, and else to `exit`.
    fn iterate(&mut self, index: clif::Value, end: Value, carried: &[BlockArg], head: clif::Block, exit: clif::Block) {
        let end = self.value(end);
        let more = self.cursor.ins().icmp(IntCC::SignedLessThan, index, end);
        self.cursor.ins().brif(more, head, [&index.into()].into_iter().chain(carried), exit, carried);
    }

    fn call(&mut self, callee: Callee, arguments: &[Value], result: Type) -> Option<clif::Value> {
        let signature = signature(self.machine, arguments.iter().map(|&value| self.source.ty(value)), result);
        let arguments: SmallVec<[clif::Value; 6]> = arguments.iter().map(|&value| self.value(value)).collect();
        let address = match callee {
            Callee::Function(position) => {
                let function = self.import(position, signature);
                let call = self.cursor.ins().call(function, &arguments);
                return self.cursor.func.dfg.inst_results(call).first().copied();
            }
            Callee::Helper(helper) => self.cursor.ins().iconst(types::I64, helper.address as i64),
            Callee::Pointer(pointer) => self.value(pointer),
        };
        let signature = self.cursor.func.import_signature(signature);
        let call = self.cursor.ins().call_indirect(signature, address, &arguments);
        self.cursor.func.dfg.inst_results(call).first().copied()
    }
}
