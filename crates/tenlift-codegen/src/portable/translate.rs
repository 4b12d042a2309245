//! Translates a legal function to Cranelift's IR with `cranelift-frontend`: its structure here, and its instructions
//! in the modules beside. Loops and `if`s become jumps, and what they carry becomes the parameters of blocks.
//! ```text
//! t = for i in 0..n, s = 0 {   ->  brif 0 < n, head(0, 0), exit(0)
//!   yield s + i }                  head(i, s):  brif i + 1 < n, head(i + 1, s + i), exit(s + i)
//!                                  exit(t):
//! ```

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self as clif, AbiParam, BlockArg, InstBuilder, types};
use cranelift_codegen::isa::TargetIsa;
use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntityRef, SecondaryMap};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use smallvec::SmallVec;
use tenlift_core::Architecture;

use crate::ir::{Block, Function, Global, Inst, Lane, Type, Value};

type BlockArguments = SmallVec<[BlockArg; 8]>;

pub(super) struct Translator<'a> {
    pub source: &'a Function,
    pub isa: &'a dyn TargetIsa,
    pub builder: FunctionBuilder<'a>,
    values: SecondaryMap<Value, PackedOption<clif::Value>>,
    globals: Vec<Global>,
    /// The last instruction that reads each value.
    last_readers: SecondaryMap<Value, PackedOption<Value>>,
}

/// The function in Cranelift's IR, and what each of its external names stands for.
pub(super) fn translate(source: &Function, isa: &dyn TargetIsa) -> (clif::Function, Vec<Global>) {
    let parameters = &source[Function::BODY].parameters;
    let signature = signature(isa, parameters.iter().map(|&value| source.ty(value)), Type::I32);
    let mut function = clif::Function::with_name_signature(clif::UserFuncName::testcase(&source.name), signature);
    let (mut context, values) = (FunctionBuilderContext::new(), SecondaryMap::with_capacity(source.nodes.len()));
    let builder = FunctionBuilder::new(&mut function, &mut context);
    let mut last_readers = SecondaryMap::with_capacity(source.nodes.len());
    source.walk(Function::BODY, &mut |value| source[value].for_each_operand(|read| last_readers[read] = value.into()));
    let mut translator = Translator { source, isa, builder, values, globals: Vec::new(), last_readers };
    let entry = translator.new_block(parameters);
    for &bytes in source.slots.values() {
        translator.builder.create_sized_stack_slot(clif::StackSlotData::new(
            clif::StackSlotKind::ExplicitSlot,
            bytes,
            4,
        ));
    }
    translator.builder.switch_to_block(entry);
    translator.block(Function::BODY);
    let Translator { mut builder, globals, .. } = translator;
    let success = builder.ins().iconst(types::I32, 0);
    builder.ins().return_(&[success]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    (function, globals)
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

fn signature(isa: &dyn TargetIsa, parameters: impl Iterator<Item = Type>, result: Type) -> clif::Signature {
    let mut signature = clif::Signature::new(isa.default_call_conv());
    signature.params.extend(parameters.map(|ty| AbiParam::new(clif_type(ty))));
    signature.returns.extend((result != Type::VOID).then(|| AbiParam::new(clif_type(result))));
    signature
}

impl Translator<'_> {
    pub fn is_x86(&self) -> bool {
        self.source.target.architecture == Architecture::X86_64
    }

    /// The translation of `value`. A constant is made afresh, so that it can become an operand and hold no register.
    pub fn value(&mut self, value: Value) -> clif::Value {
        let ty = self.source.ty(value);
        match self.source[value] {
            Inst::Constant(bits) if ty.is_vector() => self.vector_constant(ty, |_| bits),
            Inst::Constant(bits) => match ty.lane {
                Lane::F32 => self.builder.ins().f32const(Ieee32::with_bits(bits as u32)),
                Lane::F64 => self.builder.ins().f64const(Ieee64::with_bits(bits)),
                Lane::I32 | Lane::I64 => self.builder.ins().iconst(clif_type(ty), bits as i64),
            },
            Inst::Lanes(ref lanes) => self.vector_constant(ty, |lane| lanes[lane]),
            Inst::SlotAddress(slot) => self.builder.ins().stack_addr(types::I64, clif::StackSlot::new(slot.index()), 0),
            Inst::GlobalAddress(global) => {
                let name = self.name_for(global);
                // What is colocated is reached by its distance.
                let symbol = clif::GlobalValueData::Symbol { name, offset: 0.into(), colocated: true, tls: false };
                let symbol = self.builder.create_global_value(symbol);
                self.builder.ins().symbol_value(types::I64, symbol)
            }
            _ => self.values[value].expect("a value is defined before it is used"),
        }
    }

    fn name_for(&mut self, global: Global) -> clif::ExternalName {
        self.globals.push(global);
        let name = clif::UserExternalName::new(0, self.globals.len() as u32 - 1);
        clif::ExternalName::User(self.builder.func.declare_imported_user_function(name))
    }

    pub fn vector_constant(&mut self, ty: Type, bits: impl Fn(usize) -> u64) -> clif::Value {
        let bytes = (0..ty.lanes.into()).flat_map(|lane| bits(lane).to_le_bytes().into_iter().take(ty.lane.bytes()));
        let constant = self.builder.func.dfg.constants.insert(bytes.collect());
        self.builder.ins().vconst(clif_type(ty), constant)
    }

    /// The same bits as `ty`.
    pub fn cast(&mut self, ty: clif::Type, value: clif::Value) -> clif::Value {
        if self.builder.func.dfg.value_type(value) == ty {
            return value;
        }
        self.builder.ins().bitcast(ty, clif::MemFlagsData::new().with_endianness(clif::Endianness::Little), value)
    }

    /// The bytes of `a` and then `b` at `sources`.
    pub fn shuffle_bytes(&mut self, a: clif::Value, b: clif::Value, sources: [u8; 16]) -> clif::Value {
        let (a, b) = (self.cast(types::I8X16, a), self.cast(types::I8X16, b));
        let sources = self.builder.func.dfg.immediates.push(sources.as_slice().into());
        self.builder.ins().shuffle(a, b, sources)
    }

    /// A scalar that is zero if `value` is. A comparison is repeated, so that its flags are used and no mask is made.
    pub fn truth(&mut self, value: Value) -> clif::Value {
        match self.source[value] {
            Inst::Compare(condition, a, b) => self.compare(condition, a, b),
            _ => self.value(value),
        }
    }

    fn arguments(&mut self, values: &[Value]) -> BlockArguments {
        values.iter().map(|&value| self.value(value).into()).collect()
    }

    /// A block that defines `parameters`.
    fn new_block(&mut self, parameters: &[Value]) -> clif::Block {
        let block = self.builder.create_block();
        for &value in parameters {
            self.values[value] = self.builder.append_block_param(block, clif_type(self.source.ty(value))).into();
        }
        block
    }

    /// Translates the instructions of `block`, and returns what it yields.
    fn block(&mut self, block: Block) -> BlockArguments {
        let source = self.source;
        for &value in &source[block].body {
            match source[value] {
                Inst::Loop { begin, end, step, ref initial, body, ref results } => {
                    let (head, exit) = (self.new_block(&source[body].parameters), self.new_block(results));
                    let (begin, carried) = (self.value(begin), self.arguments(initial));
                    self.iterate(begin, end, &carried, head, exit);
                    self.builder.switch_to_block(head);
                    let carried = self.block(body);
                    let index = self.value(source[body].parameters[0]);
                    let next = self.builder.ins().iadd_imm_s(index, i64::from(step));
                    self.iterate(next, end, &carried, head, exit);
                    self.builder.switch_to_block(exit);
                }
                Inst::If { condition, unlikely, then, otherwise, ref results } => {
                    let (first, second, join) = (self.new_block(&[]), self.new_block(&[]), self.new_block(results));
                    let condition = self.truth(condition);
                    self.builder.ins().brif(condition, first, &[], second, &[]);
                    for (start, side) in [(first, then), (second, otherwise)] {
                        self.builder.switch_to_block(start);
                        let yields = self.block(side);
                        self.builder.ins().jump(join, &yields);
                    }
                    if unlikely {
                        self.builder.set_cold_block(first);
                    }
                    self.builder.switch_to_block(join);
                }
                Inst::Return(status) => {
                    let (status, unreachable) = (self.value(status), self.new_block(&[]));
                    self.builder.ins().return_(&[status]);
                    self.builder.switch_to_block(unreachable);
                }
                Inst::Call(function, ref arguments) => {
                    self.values[value] = self.call(function, arguments, source.ty(value)).into()
                }
                Inst::Load { address, storage, extent, .. } => {
                    self.values[value] = self.load(source.ty(value), address, storage, extent).into();
                }
                Inst::Store { address, storage, value, .. } => self.store(value, address, storage),
                // Cranelift has no such hint.
                Inst::Prefetch(_) => {}
                // On x86-64 the first factor is overwritten, so it needs no copy if this is its last use.
                Inst::MulAdd(a, b, c) if self.last_readers[b] == value.into() && !source[b].is_constant() => {
                    self.values[value] = self.compute(&Inst::MulAdd(b, a, c), source.ty(value)).into()
                }
                ref inst => self.values[value] = self.compute(inst, source.ty(value)).into(),
            }
        }
        self.arguments(&source[block].yields)
    }

    /// Goes to `head` with `index` if that is below `end`, and else to `exit`.
    fn iterate(&mut self, index: clif::Value, end: Value, carried: &[BlockArg], head: clif::Block, exit: clif::Block) {
        let end = self.value(end);
        let more = self.builder.ins().icmp(IntCC::SignedLessThan, index, end);
        self.builder.ins().brif(more, head, [&index.into()].into_iter().chain(carried), exit, carried);
    }

    fn call(&mut self, function: Value, arguments: &[Value], result: Type) -> Option<clif::Value> {
        let signature = signature(self.isa, arguments.iter().map(|&value| self.source.ty(value)), result);
        let arguments: SmallVec<[clif::Value; 6]> = arguments.iter().map(|&value| self.value(value)).collect();
        let signature = self.builder.import_signature(signature);
        // Cranelift would lift an address out of a loop, where it takes a register even if the call is rare.
        let call = if let Inst::GlobalAddress(global) = self.source[function] {
            let callee =
                clif::ExtFuncData { name: self.name_for(global), signature, colocated: true, patchable: false };
            let callee = self.builder.import_function(callee);
            self.builder.ins().call(callee, &arguments)
        } else {
            let address = self.value(function);
            self.builder.ins().call_indirect(signature, address, &arguments)
        };
        self.builder.inst_results(call).first().copied()
    }
}
