//! Copies a function through a builder, which is all that a pass needs: the copy is folded, numbered and hoisted anew.

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;

use super::{Block, Builder, Function, Inst, Type, Value, Values};

impl Function {
    /// A copy in which `emit` makes each instruction, other than loops, `if`s and constants. It is given the
    /// instruction with its operands already copied, and `Builder::push` leaves that as it is.
    pub fn rewrite(&self, emit: impl FnMut(&mut Builder, Inst, Type) -> Value) -> Function {
        let parameters = &self[Function::BODY].parameters;
        let mut builder = Builder::new(self.name.clone(), parameters.len(), &self.target);
        builder.function.slots = self.slots.clone();
        let copies = builder.function[Function::BODY].parameters.clone();
        let mut rewriter =
            Rewriter { source: self, builder, emit, copies: SecondaryMap::with_capacity(self.nodes.len()) };
        rewriter.record(parameters, &copies);
        rewriter.block(Function::BODY);
        rewriter.builder.finish()
    }
}

struct Rewriter<'a, Emit> {
    source: &'a Function,
    builder: Builder,
    emit: Emit,
    copies: SecondaryMap<Value, PackedOption<Value>>,
}

impl<Emit: FnMut(&mut Builder, Inst, Type) -> Value> Rewriter<'_, Emit> {
    fn value(&mut self, value: Value) -> Value {
        self.copies[value].expand().unwrap_or_else(|| {
            let copy = self.builder.push(self.source[value].clone(), self.source.ty(value));
            self.copies[value] = copy.into();
            copy
        })
    }

    fn values(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn record(&mut self, values: &[Value], copies: &[Value]) {
        for (&value, &copy) in values.iter().zip(copies) {
            self.copies[value] = copy.into();
        }
    }

    /// Copies the instructions of `block`, and returns the copies of what it yields.
    fn block(&mut self, block: Block) -> Values {
        let source = self.source;
        for &value in &source[block].body {
            let mut inst = source[value].clone();
            inst.map_operands(|operand| self.value(operand));
            match inst {
                Inst::Loop { begin, end, step, initial, body, results } => {
                    let (index, carried) = self.builder.begin_loop(begin, end, step, &initial);
                    self.record(&source[body].parameters, &[index]);
                    for (position, &parameter) in source[body].parameters[1..].iter().enumerate() {
                        let unchanged = source[body].yields[position] == parameter;
                        self.copies[parameter] = if unchanged { initial[position] } else { carried[position] }.into();
                    }
                    let yields = self.block(body);
                    let copies = self.builder.end_loop(&yields);
                    self.record(&results, &copies);
                }
                Inst::If { condition, unlikely, then, otherwise, results } => {
                    let copies = if let Some(bits) = self.builder.function.constant(condition) {
                        self.block(if bits == 0 { otherwise } else { then })
                    } else {
                        self.builder.begin_if(condition, unlikely);
                        let yields = self.block(then);
                        self.builder.begin_else(&yields);
                        let yields = self.block(otherwise);
                        self.builder.end_if(&yields)
                    };
                    self.record(&results, &copies);
                }
                _ => self.copies[value] = (self.emit)(&mut self.builder, inst, source.ty(value)).into(),
            }
        }
        self.values(&source[block].yields)
    }
}
