//! A short way to write the object's own functions in Cranelift's IR.
//!
//! Every value is a 64-bit word, and every function takes words and returns one. Both calling conventions pass C's
//! pointers and integers that way, but only the low half of an `int` that arrives means anything. This code uses no
//! instruction beyond its architecture's baseline, so it runs on a processor that the kernels would not.

use std::cell::RefCell;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module};
use cranelift_object::{ObjectBuilder, ObjectModule, ObjectProduct};
use rustc_hash::FxHashMap;
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::{Architecture, Error, Result, error};

/// No access faults, but the caller's tensors need not be aligned.
pub(crate) const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

/// The object file that is being written.
pub(crate) struct Unit {
    name: String,
    pub module: RefCell<ObjectModule>,
    /// The message of each error code.
    messages: RefCell<Vec<String>>,
    /// The first code of each run of messages.
    codes: RefCell<FxHashMap<Vec<String>, i64>>,
}

fn internal(cause: impl std::fmt::Debug) -> Error {
    error!(Internal, "cannot make the object file: {cause:?}")
}

impl Unit {
    pub fn new(name: &str, architecture: Architecture) -> Result<Unit> {
        let triple = match architecture {
            Architecture::X86_64 => "x86_64-unknown-linux-gnu",
            Architecture::AArch64 => "aarch64-unknown-linux-gnu",
        };
        let mut flags = tenlift_codegen::cranelift_flags(true)?;
        flags.enable("is_pic").map_err(internal)?;
        let isa =
            isa::lookup_by_name(triple).map_err(internal)?.finish(settings::Flags::new(flags)).map_err(internal)?;
        let builder = ObjectBuilder::new(isa, name, cranelift_module::default_libcall_names()).map_err(internal)?;
        // The header gives these first two codes names.
        let messages = ["no error", "this processor lacks instructions that the model was compiled to use"];
        let messages = RefCell::new(messages.map(String::from).into());
        Ok(Unit { name: name.into(), module: ObjectModule::new(builder).into(), messages, codes: RefCell::default() })
    }

    /// The function of this name. One that is exported gets the model's name in front.
    pub fn declare(&self, name: &str, linkage: Linkage) -> FuncId {
        let name = match linkage {
            Linkage::Import => name.into(),
            Linkage::Export => format!("{}_{name}", self.name),
            _ => format!("{}.{name}", self.name),
        };
        // Each call brings its own signature, so this one is never looked at.
        let (signature, module) = (self.signature(I64, 0), &mut self.module.borrow_mut());
        module.declare_function(&name, linkage, &signature).expect("each name stands for one thing")
    }

    fn signature(&self, ty: Type, parameters: usize) -> Signature {
        let (params, returns) = (vec![AbiParam::new(ty); parameters], vec![AbiParam::new(ty)]);
        Signature { params, returns, ..self.module.borrow().make_signature() }
    }

    /// Defines a function. `body` takes its parameters and gives its result.
    pub fn function<const N: usize>(
        &self,
        name: &str,
        linkage: Linkage,
        body: impl FnOnce(&Code<'_>, [Value; N]) -> Value,
    ) -> Result<FuncId> {
        self.function_of(I64, name, linkage, body)
    }

    /// As [`Unit::function`], with parameters and a result of another type than words.
    pub fn function_of<const N: usize>(
        &self,
        ty: Type,
        name: &str,
        linkage: Linkage,
        body: impl FnOnce(&Code<'_>, [Value; N]) -> Value,
    ) -> Result<FuncId> {
        let (mut context, mut state) = (Context::new(), FunctionBuilderContext::new());
        context.func.signature = self.signature(ty, N);
        let mut builder = FunctionBuilder::new(&mut context.func, &mut state);
        let (entry, exit) = (builder.create_block(), builder.create_block());
        let parameters = std::array::from_fn(|_| builder.append_block_param(entry, ty));
        let result = builder.append_block_param(exit, ty);
        builder.switch_to_block(entry);
        let code = Code { unit: self, builder: builder.into(), exit };
        let last = body(&code, parameters);

        let (id, mut builder) = (self.declare(name, linkage), code.builder.into_inner());
        builder.ins().jump(exit, &[last.into()]);
        builder.switch_to_block(exit);
        builder.ins().return_(&[result]);
        builder.seal_all_blocks();
        builder.finalize(self.module.borrow().target_config());
        self.module.borrow_mut().define_function(id, &mut context).map_err(internal)?;
        Ok(id)
    }

    /// Defines a function by its machine code, for an instruction that Cranelift lacks.
    pub fn machine_code(&self, name: &str, bytes: &[u8]) -> Result<FuncId> {
        let id = self.declare(name, Linkage::Local);
        self.module.borrow_mut().define_function_bytes(id, 16, bytes, &[]).map_err(internal)?;
        Ok(id)
    }

    /// Read-only data.
    pub fn constant(&self, name: &str, bytes: Vec<u8>) -> DataId {
        self.data(name, false, |data| data.define(bytes.into()))
    }

    /// A word that all calls share. It starts as 0.
    pub fn shared_word(&self, name: &str) -> DataId {
        self.data(name, true, |data| data.define_zeroinit(8))
    }

    fn data(&self, name: &str, writable: bool, fill: impl FnOnce(&mut DataDescription)) -> DataId {
        let (mut data, module) = (DataDescription::new(), &mut self.module.borrow_mut());
        fill(&mut data);
        data.set_align(ALIGNMENT as u64);
        let id = module.declare_data(&format!("{}.{name}", self.name), Linkage::Local, writable, false);
        let id = id.expect("each name stands for one thing");
        module.define_data(id, &data).expect("each name is defined once");
        id
    }

    /// The code that `run` returns for this message.
    pub fn error(&self, message: impl ToString) -> i64 {
        self.errors(vec![message.to_string()])
    }

    /// The first of consecutive codes for these messages.
    pub fn errors(&self, new: Vec<String>) -> i64 {
        let messages = &mut self.messages.borrow_mut();
        *self.codes.borrow_mut().entry(new).or_insert_with_key(|new| {
            messages.extend_from_slice(new);
            (messages.len() - new.len()) as i64
        })
    }

    /// Defines `error_message`, now that all codes are known.
    pub fn finish(self) -> Result<ObjectProduct> {
        let messages = [&self.messages.borrow()[..], &["unknown error code".into()]].concat();
        // Where each message starts, and then the messages.
        let mut table = vec![0; 8 * messages.len()];
        for (code, message) in messages.iter().enumerate() {
            let start = table.len() as u64;
            table[8 * code..][..8].copy_from_slice(&start.to_le_bytes());
            table.extend(message.replace(char::is_control, " ").bytes().chain([0]));
        }
        let table = self.constant("messages", table);
        self.function("error_message", Linkage::Export, |c, [code]| {
            let (table, known) = (c.data(table), c.min(c.low_half(code), messages.len() as i64 - 1));
            c.add(table, c.load(c.element(table, known, 8), 0))
        })?;
        Ok(self.module.into_inner().finish())
    }
}

/// A function that is being written.
pub(crate) struct Code<'a> {
    pub unit: &'a Unit,
    pub builder: RefCell<FunctionBuilder<'a>>,
    exit: Block,
}

/// A value or a number.
pub(crate) trait Operand {
    fn value(self, code: &Code<'_>) -> Value;
}

impl Operand for Value {
    fn value(self, _: &Code<'_>) -> Value {
        self
    }
}

impl Operand for i64 {
    fn value(self, code: &Code<'_>) -> Value {
        code.builder.borrow_mut().ins().iconst(I64, self)
    }
}

/// Defines methods that each add one instruction with two operands. Comparisons and division are signed.
macro_rules! binary {
    ($($name:ident: $instruction:ident $(($condition:ident))?,)+) => {$(
        pub fn $name(&self, a: impl Operand, b: impl Operand) -> Value {
            let (a, b) = (a.value(self), b.value(self));
            self.builder.borrow_mut().ins().$instruction($(IntCC::$condition,)? a, b)
        }
    )+};
}

impl Code<'_> {
    binary! {
        add: iadd, sub: isub, mul: imul, div: sdiv, rem: srem, min: smin, max: smax,
        and: band, or: bor, xor: bxor, shl: ishl, shr: ushr,
        equal: icmp(Equal), differ: icmp(NotEqual), less: icmp(SignedLessThan),
    }

    pub fn number(&self, number: i64) -> Value {
        number.value(self)
    }

    /// The 32 bits of a C `int` or a kernel's status, without a sign.
    pub fn low_half(&self, word: Value) -> Value {
        self.and(word, i64::from(u32::MAX))
    }

    pub fn select(&self, condition: Value, then: impl Operand, otherwise: impl Operand) -> Value {
        let (then, otherwise) = (then.value(self), otherwise.value(self));
        self.builder.borrow_mut().ins().select(condition, then, otherwise)
    }

    /// The address of an element of an array.
    pub fn element(&self, array: Value, index: Value, stride: impl Operand) -> Value {
        self.add(array, self.mul(index, stride))
    }

    /// The first address from `address` on at which scratch may start.
    pub fn aligned(&self, address: Value) -> Value {
        self.and(self.add(address, ALIGNMENT as i64 - 1), -(ALIGNMENT as i64))
    }

    /// The word at this position of an array of words.
    pub fn load(&self, words: Value, position: usize) -> Value {
        self.builder.borrow_mut().ins().load(I64, MEMORY, words, 8 * position as i32)
    }

    pub fn store(&self, words: Value, position: usize, value: impl Operand) {
        let value = value.value(self);
        self.builder.borrow_mut().ins().store(MEMORY, value, words, 8 * position as i32);
    }

    pub fn load_byte(&self, address: Value) -> Value {
        self.builder.borrow_mut().ins().uload8(I64, MEMORY, address, 0)
    }

    /// The 32 bits at this offset in bytes.
    pub fn load_half(&self, address: Value, offset: usize) -> Value {
        let builder = &mut self.builder.borrow_mut();
        let half = builder.ins().load(I32, MEMORY, address, offset as i32);
        builder.ins().uextend(I64, half)
    }

    /// An array of so many words on the stack.
    pub fn stack(&self, words: usize) -> Value {
        let builder = &mut self.builder.borrow_mut();
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * words.max(1) as u32, 3);
        let slot = builder.create_sized_stack_slot(slot);
        builder.ins().stack_addr(I64, slot, 0)
    }

    pub fn data(&self, id: DataId) -> Value {
        let builder = &mut self.builder.borrow_mut();
        let symbol = self.unit.module.borrow().declare_data_in_func(id, builder.func);
        builder.ins().symbol_value(I64, symbol)
    }

    pub fn function(&self, id: FuncId) -> Value {
        let builder = &mut self.builder.borrow_mut();
        let function = self.unit.module.borrow_mut().declare_func_in_func(id, builder.func);
        builder.ins().func_addr(I64, function)
    }

    /// Calls the function at an address. Its result has the type of its arguments.
    pub fn call_at(&self, address: Value, arguments: &[Value]) -> Value {
        let builder = &mut self.builder.borrow_mut();
        let ty = arguments.first().map_or(I64, |&first| builder.func.dfg.value_type(first));
        let signature = builder.import_signature(self.unit.signature(ty, arguments.len()));
        let call = builder.ins().call_indirect(signature, address, arguments);
        builder.inst_results(call)[0]
    }

    pub fn call(&self, id: FuncId, arguments: &[Value]) -> Value {
        self.call_at(self.function(id), arguments)
    }

    /// Calls a function of the C library, or of the caller's.
    pub fn import(&self, name: &str, arguments: &[Value]) -> Value {
        self.call(self.unit.declare(name, Linkage::Import), arguments)
    }

    /// A place in the code that can be jumped to, before or after it is written.
    pub fn label(&self) -> Block {
        self.builder.borrow_mut().create_block()
    }

    /// Puts `label` here.
    pub fn place(&self, label: Block) {
        self.builder.borrow_mut().ins().jump(label, &[]);
        self.builder.borrow_mut().switch_to_block(label);
    }

    pub fn jump(&self, label: Block) {
        let (unreachable, builder) = (self.label(), &mut self.builder.borrow_mut());
        builder.ins().jump(label, &[]);
        builder.switch_to_block(unreachable);
    }

    pub fn jump_unless(&self, condition: Value, label: Block) {
        let (next, builder) = (self.label(), &mut self.builder.borrow_mut());
        builder.ins().brif(condition, next, &[], label, &[]);
        builder.switch_to_block(next);
    }

    /// Returns `result` if `condition` is not zero.
    pub fn return_if(&self, condition: Value, result: impl Operand) {
        let (result, next, builder) = (result.value(self), self.label(), &mut self.builder.borrow_mut());
        builder.ins().brif(condition, self.exit, &[result.into()], next, &[]);
        builder.switch_to_block(next);
    }

    pub fn return_with(&self, result: impl Operand) {
        self.return_if(self.number(1), result);
    }

    pub fn when(&self, condition: Value, then: impl FnOnce()) {
        let end = self.label();
        self.jump_unless(condition, end);
        then();
        self.place(end);
    }

    /// Runs `body` for each index in `0..count`.
    pub fn for_each(&self, count: impl Operand, body: impl FnOnce(Value)) {
        let (count, counter, head) = (count.value(self), self.stack(1), self.label());
        self.store(counter, 0, 0);
        self.place(head);
        let index = self.load(counter, 0);
        self.when(self.less(index, count), || {
            body(index);
            self.store(counter, 0, self.add(index, 1));
            self.jump(head);
        });
    }
}
