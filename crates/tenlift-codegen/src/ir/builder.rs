//! Builds a function in order. Each pure instruction is folded, shared with an equal one in scope, and placed outside
//! the loops that it does not depend on, so those three optimisations need no pass. Nothing leaves the
//! unlikely side of an `if`.
//! ```text
//! for i { store [p + i] = (n + 0) * n + n * n }   ->  a = n * n;  b = a + a;  for i { store [p + i] = b }
//! ```

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use tenlift_core::Target;

use super::{Block, BlockData, Function, Inst, Lane, Node, Slot, Type, Value, Values};

/// A block that is still being written.
struct OpenBlock {
    block: Block,
    /// The depth of the outermost scope that a pure instruction may move to from here.
    floor: usize,
    open: Open,
}

/// The instruction that a scope will become.
enum Open {
    Function,
    Loop { begin: Value, end: Value, step: i32, initial: Values },
    Then { condition: Value, unlikely: bool },
    Otherwise { condition: Value, unlikely: bool, then: Block },
}

/// A function under construction.
pub struct Builder {
    pub(super) function: Function,
    pub(super) transient: Option<Slot>,
    scopes: Vec<OpenBlock>,
    /// The depth and the block of each value's definition.
    places: SecondaryMap<Value, (u32, u32)>,
    numbered: FxHashMap<Node, Value>,
    /// The loads of memory that may change, since the last thing that could have changed it.
    recent_loads: FxHashMap<Node, Value>,
}

impl Builder {
    /// A function that takes `parameters` values of `i64`.
    pub fn new(name: impl Into<String>, parameters: usize, target: &Target) -> Builder {
        let (nodes, blocks, slots) = (PrimaryMap::new(), PrimaryMap::new(), PrimaryMap::new());
        let function = Function { name: name.into(), target: *target, nodes, blocks, slots };
        let mut builder = Builder {
            function,
            transient: None,
            scopes: Vec::new(),
            places: SecondaryMap::new(),
            numbered: FxHashMap::default(),
            recent_loads: FxHashMap::default(),
        };
        builder.open(Open::Function, &vec![Type::I64; parameters]);
        builder
    }

    pub fn target(&self) -> &Target {
        &self.function.target
    }

    /// The finished function, dead code and all.
    pub fn finish(self) -> Function {
        debug_assert_eq!(self.scopes.len(), 1, "a loop or an if is still open");
        self.function
    }

    /// The function so far.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn parameter(&self, position: usize) -> Value {
        self.function[Function::BODY].parameters[position]
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    pub fn vector_type(&self, lane: Lane) -> Type {
        Type::vector(lane, self.target().vector_bytes)
    }

    /// How many loops and `if`s are open.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// How many loops and `if`s stand around the definition of `value`.
    pub fn depth_of(&self, value: Value) -> usize {
        self.places[value].0 as usize
    }

    /// Whether `value` may be used here.
    pub fn in_scope(&self, value: Value) -> bool {
        let (depth, block) = self.places[value];
        self.scopes.get(depth as usize).is_some_and(|scope| scope.block.as_u32() == block)
    }

    /// Adds any instruction but a parameter, a loop or an `if`.
    pub fn push(&mut self, mut inst: Inst, ty: Type) -> Value {
        if let Some(value) = self.fold(&mut inst, ty) {
            return value;
        }
        let node = Node { inst, ty };
        let pure = node.inst.is_pure();
        if let Inst::Load { readonly: false, .. } = node.inst {
            let recent = self.recent_loads.get(&node).copied().filter(|&value| self.in_scope(value));
            let value = recent.unwrap_or_else(|| self.place(node.clone(), self.depth()));
            self.recent_loads.insert(node, value);
            return value;
        }
        if !pure && !matches!(node.inst, Inst::Load { .. } | Inst::Prefetch(_)) {
            self.recent_loads.clear();
            return self.place(node, self.depth());
        }
        if let Some(&value) = self.numbered.get(&node).filter(|&&value| self.in_scope(value)) {
            return value;
        }
        let mut depth = self.depth();
        if pure {
            depth = if node.inst.is_constant() { 0 } else { self.scopes[depth].floor };
            node.inst.for_each_operand(|operand| depth = depth.max(self.depth_of(operand)));
            // Work leaves an `if`, where it might not have run, only if that takes it out of a loop too.
            let is_if = |scope: &&OpenBlock| !node.inst.is_constant() && !matches!(scope.open, Open::Loop { .. });
            depth += self.scopes[depth + 1..].iter().take_while(is_if).count();
        }
        let value = self.place(node.clone(), depth);
        self.numbered.insert(node, value);
        value
    }

    /// Opens a loop, and returns its index and the values that it carries.
    pub fn begin_loop(&mut self, begin: Value, end: Value, step: i32, initial: &[Value]) -> (Value, Values) {
        let types: Vec<Type> = [Type::I64].into_iter().chain(initial.iter().map(|&value| self.ty(value))).collect();
        let block = self.open(Open::Loop { begin, end, step, initial: initial.into() }, &types);
        let parameters = &self.function[block].parameters;
        (parameters[0], parameters[1..].into())
    }

    /// Closes a loop with the carried values for its next iteration, and returns those that it ends with.
    pub fn end_loop(&mut self, yields: &[Value]) -> Values {
        let (body, Open::Loop { begin, end, step, initial }) = self.close(yields) else {
            unreachable!("the innermost scope is not a loop")
        };
        let results = self.results(yields);
        let carried = &self.function[body].parameters[1..];
        let unchanged = |at: usize| yields[at] == carried[at] || yields[at] == initial[at];
        let finals = (0..yields.len()).map(|at| if unchanged(at) { initial[at] } else { results[at] }).collect();
        self.place_here(Inst::Loop { begin, end, step, initial, body, results });
        finals
    }

    /// Opens the side of an `if` that runs when `condition` is not zero.
    pub fn begin_if(&mut self, condition: Value, unlikely: bool) {
        self.open(Open::Then { condition, unlikely }, &[]);
    }

    /// Closes that side with its results, and opens the other.
    pub fn begin_else(&mut self, yields: &[Value]) {
        let (then, Open::Then { condition, unlikely }) = self.close(yields) else {
            unreachable!("the innermost scope is not the first side of an if")
        };
        self.open(Open::Otherwise { condition, unlikely, then }, &[]);
    }

    /// Closes an `if`, and returns its results. One without results needs no `begin_else`.
    pub fn end_if(&mut self, yields: &[Value]) -> Values {
        if matches!(self.scopes[self.depth()].open, Open::Then { .. }) {
            self.begin_else(&[]);
        }
        let (otherwise, Open::Otherwise { condition, unlikely, then }) = self.close(yields) else {
            unreachable!("the innermost scope is not an if")
        };
        let results = self.results(yields);
        let sides = self.function[then].yields.iter().zip(yields);
        let finals = sides.zip(&results).map(|((&a, &b), &result)| if a == b { a } else { result }).collect();
        self.place_here(Inst::If { condition, unlikely, then, otherwise, results });
        finals
    }

    fn open(&mut self, open: Open, parameters: &[Type]) -> Block {
        // A loop may store later in its body what an earlier load read.
        self.recent_loads.clear();
        let block = self.function.blocks.push(BlockData::default());
        let sealed = matches!(open, Open::Function | Open::Then { unlikely: true, .. });
        let floor = if sealed { self.scopes.len() } else { self.scopes[self.depth()].floor };
        self.scopes.push(OpenBlock { block, floor, open });
        self.function.blocks[block].parameters = parameters.iter().map(|&ty| self.define(ty)).collect();
        block
    }

    fn close(&mut self, yields: &[Value]) -> (Block, Open) {
        let scope = self.scopes.pop().expect("the function's scope is never closed");
        self.function.blocks[scope.block].yields = yields.into();
        (scope.block, scope.open)
    }

    fn results(&mut self, yields: &[Value]) -> Values {
        yields.iter().map(|&value| self.define(self.ty(value))).collect()
    }

    fn define(&mut self, ty: Type) -> Value {
        self.place(Node { inst: Inst::Parameter, ty }, self.depth())
    }

    fn place_here(&mut self, inst: Inst) {
        self.place(Node { inst, ty: Type::VOID }, self.depth());
    }

    /// Appends `node` to the open block at `depth`. It lands before any loop that is still open, which is added later.
    fn place(&mut self, node: Node, depth: usize) -> Value {
        let listed = !node.inst.is_constant() && !matches!(node.inst, Inst::Parameter);
        let value = self.function.nodes.push(node);
        let block = self.scopes[depth].block;
        if listed {
            self.function.blocks[block].body.push(value);
        }
        self.places[value] = (depth as u32, block.as_u32());
        value
    }
}
