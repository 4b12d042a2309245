//! Programs and kernels as source code for people to read.
//!
//! A [`Printer`] makes [`Line`]s that remember their graph node, so that a page can highlight what an op became. Its
//! parts are public, for the dumps of later stages to be made of.

mod expression;
mod names;

use std::fmt;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use tenlift_core::int::row_major_strides;
use tenlift_core::{Int, IntParts, Var};

pub use names::{Names, identifier};

use self::expression::Texts;
use crate::{
    Axis, Buffer, BufferId, Definition, Kernel, LoopKind, Nest, OriginId, Program, ReduceOp, Step, Stmt, Tables,
};

/// One line of a dump.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// How many blocks it is inside.
    pub depth: usize,
    pub text: String,
    /// The graph node that it belongs to.
    pub origin: Option<OriginId>,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:indent$}{}", "", self.text, indent = if self.text.is_empty() { 0 } else { self.depth * 2 })
    }
}

/// Collects the lines of a dump. Buffer names are by id, so each program and each kernel needs its own [`Names`].
#[derive(Debug, Default)]
pub struct Printer {
    pub lines: Vec<Line>,
    pub names: Names,
    /// The graph node of the lines that follow.
    pub origin: Option<OriginId>,
    /// A comment for the first line of each of these loops.
    pub notes: FxHashMap<Var, String>,
    depth: usize,
    temporaries: usize,
}

impl fmt::Display for Printer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::default();
        printer.program(self);
        printer.fmt(f)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::default();
        printer.kernel(self);
        printer.fmt(f)
    }
}

fn list(ints: &[Int]) -> String {
    ints.iter().map(Int::to_string).collect::<Vec<_>>().join(", ")
}

fn assignment(reduce: Option<ReduceOp>) -> &'static str {
    match reduce {
        None => "=",
        Some(ReduceOp::Add) => "+=",
        Some(ReduceOp::Mul) => "*=",
        Some(ReduceOp::Min) => "min=",
        Some(ReduceOp::Max) => "max=",
        Some(ReduceOp::And) => "&=",
        Some(ReduceOp::Or) => "|=",
    }
}

impl Printer {
    /// Writes a line.
    pub fn line(&mut self, text: impl Into<String>) {
        self.lines.push(Line { depth: self.depth, text: text.into(), origin: self.origin });
    }

    /// Writes a comment. Whatever `text` holds, it is one line.
    pub fn comment(&mut self, text: &str) {
        self.line(format!("# {}", text.replace(char::is_control, " ")));
    }

    /// Writes `head {`, what `body` writes, and `}`.
    pub fn braces(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{"));
        self.indented(body);
        self.line("}");
    }

    fn indented(&mut self, body: impl FnOnce(&mut Self)) {
        self.depth += 1;
        body(self);
        self.depth -= 1;
    }

    /// `name: dtype[shape]`, with the strides if they are not row-major.
    pub fn declaration(&mut self, id: BufferId, buffer: &Buffer) -> String {
        let mut text = format!("{}: {}", self.names.buffer(id, &buffer.name), buffer.dtype);
        if !buffer.shape.is_empty() {
            text += &format!("[{}]", list(&buffer.shape));
        }
        if buffer.strides != row_major_strides(&buffer.shape) {
            text += &format!(" strides [{}]", list(&buffer.strides));
        }
        if buffer.in_registers && !buffer.shape.is_empty() {
            text += " in registers";
        }
        text
    }

    /// The names of some buffers, with commas between.
    pub fn buffer_names(&mut self, buffers: &PrimaryMap<BufferId, Buffer>, ids: &[BufferId]) -> String {
        ids.iter().map(|&id| self.names.buffer(id, &buffers[id].name)).collect::<Vec<_>>().join(", ")
    }

    fn header(&mut self, keyword: &str, name: &str, tables: &Tables, parameters: &[BufferId]) -> String {
        let symbols = tables.buffers.values().flat_map(|buffer| &buffer.shape).flat_map(Int::symbols);
        symbols.for_each(|symbol| self.names.reserve(symbol.name()));
        let parameters: Vec<_> = parameters.iter().map(|&id| self.declaration(id, &tables[id])).collect();
        format!("{keyword} {}({})", identifier(if name.is_empty() { "main" } else { name }), parameters.join(", "))
    }

    /// Writes a program.
    pub fn program(&mut self, program: &Program) {
        let tables = &program.tables;
        let head = self.header("program", &program.name, tables, &program.inputs);
        let outputs = self.buffer_names(&tables.buffers, &program.outputs);
        self.braces(&head, |this| {
            for (id, tensor) in &program.constants {
                let value = tensor.scalars().next().filter(|_| tensor.len() == 1);
                let declaration = this.declaration(*id, &tables[*id]);
                this.line(format!(
                    "constant {declaration}{}",
                    value.map_or(String::new(), |only| format!(" = {only}"))
                ));
            }
            this.steps(&tables.buffers, &program.body, &mut |this, nest| this.nest(program, nest));
            this.line(format!("return {outputs}").trim_end());
        });
    }

    /// Writes a kernel, with names of its own.
    pub fn kernel(&mut self, kernel: &Kernel) {
        (self.names, self.temporaries) = Default::default();
        let head = self.header("kernel", &kernel.name, &kernel.tables, &kernel.parameters);
        self.braces(&head, |this| this.block(&kernel.tables, &kernel.body));
    }

    /// Writes control flow around the work that `work` writes.
    pub fn steps<Work>(
        &mut self,
        buffers: &PrimaryMap<BufferId, Buffer>,
        steps: &[Step<Work>],
        work: &mut dyn FnMut(&mut Self, &Work),
    ) {
        for step in steps {
            match step {
                Step::Run(each) => work(self, each),
                Step::Copy { from, to } => {
                    let (from, to) = (self.buffer_names(buffers, &[*from]), self.buffer_names(buffers, &[*to]));
                    self.line(format!("{to} = copy({from})"));
                }
                Step::If { condition, then, otherwise } => {
                    let condition = self.buffer_names(buffers, &[*condition]);
                    self.choice(&condition, then, otherwise, |this, steps| this.steps(buffers, steps, work));
                }
                Step::While { condition, body } => {
                    let head = format!("while {}", self.buffer_names(buffers, &[*condition]));
                    self.braces(&head, |this| this.steps(buffers, body, work));
                }
                Step::Bind(binding) => {
                    binding.lines(|from| self.buffer_names(buffers, &[from])).into_iter().for_each(|it| self.line(it));
                }
            }
        }
    }

    fn choice<T>(&mut self, condition: &str, then: &[T], otherwise: &[T], mut write: impl FnMut(&mut Self, &[T])) {
        self.line(format!("if {condition} {{"));
        self.indented(|this| write(this, then));
        if !otherwise.is_empty() {
            self.line("} else {");
            self.indented(|this| write(this, otherwise));
        }
        self.line("}");
    }

    fn nest(&mut self, program: &Program, nest: &Nest) {
        let tables = &program.tables;
        let outer = self.origin.replace(nest.origin);
        self.names.forget_variables();
        self.temporaries = 0;
        let outputs: Vec<_> = nest.outputs().iter().map(|&id| self.declaration(id, &tables[id])).collect();
        let op = program.origins.get(nest.origin).map_or("", |origin| &origin.op).replace(char::is_control, " ");
        let base =
            nest.base.map_or(String::new(), |base| format!(" = {}", self.buffer_names(&tables.buffers, &[base])));
        self.line(format!("buffer {}{base}{}{op}", outputs.join(", "), if op.is_empty() { "" } else { "  # " }));
        let indices: Vec<Int> = nest.axes.iter().map(|axis| axis.var.into()).collect();
        self.axes(tables, &nest.axes, |this| match &nest.definition {
            Definition::Compute { output, value } => this.statement(tables, &Stmt::store(*output, indices, *value)),
            Definition::Reduce { output, op, over, value } => {
                let target = this.element(tables, &Texts::default(), *output, &indices);
                this.line(format!("{target} = {}", op.identity(tables[*output].dtype)));
                let update = Stmt::Store { buffer: *output, indices: indices.into(), reduce: Some(*op), value: *value };
                this.axes(tables, over, |this| this.statement(tables, &update));
            }
            Definition::Opaque { body, .. } => this.block(tables, body),
        });
        self.origin = outer;
    }

    fn axes(&mut self, tables: &Tables, axes: &[Axis], body: impl FnOnce(&mut Self)) {
        if axes.is_empty() {
            return body(self);
        }
        let range =
            |axis: &Axis| format!("{} in 0..{}", self.names.var(axis.var, tables.var_name(axis.var)), axis.extent);
        let head = format!("for {}", axes.iter().map(range).collect::<Vec<_>>().join(", "));
        self.braces(&head, body);
    }

    /// Writes statements.
    pub fn block(&mut self, tables: &Tables, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.statement(tables, stmt));
    }

    fn statement(&mut self, tables: &Tables, stmt: &Stmt) {
        let texts = self.expressions(tables, &stmt.exprs());
        match stmt {
            Stmt::For(each) => {
                let var = self.names.var(each.var, tables.var_name(each.var));
                let (begin, end) = (self.index(tables, &texts, &each.begin), self.index(tables, &texts, &each.end));
                let kind = match &each.kind {
                    LoopKind::Serial => String::new(),
                    LoopKind::Unrolled(count) => format!("unrolled({count}) "),
                    LoopKind::Parallel { grain } if grain.is(1) => "parallel ".into(),
                    LoopKind::Parallel { grain } => format!("parallel({}) ", self.index(tables, &texts, grain)),
                    LoopKind::Vector(lanes) => format!("vector({lanes}) "),
                    LoopKind::Interleaved(count) => format!("interleaved({count}) "),
                };
                let note = self.notes.get(&each.var).map_or(String::new(), |note| format!("  # {note}"));
                self.line(format!("{kind}for {var} in {begin}..{end} {{{note}"));
                self.indented(|this| this.block(tables, &each.body));
                self.line("}");
            }
            Stmt::If { condition, then, otherwise } => {
                self.choice(texts.of(*condition), then, otherwise, |this, block| this.block(tables, block))
            }
            Stmt::Declare(buffer) => {
                let declaration = self.declaration(*buffer, &tables[*buffer]);
                self.line(format!("local {declaration}"));
            }
            Stmt::Store { buffer, indices, reduce, value } => {
                let target = self.element(tables, &texts, *buffer, indices);
                self.line(format!("{target} {} {}", assignment(*reduce), texts.of(*value)));
            }
            Stmt::Prefetch(buffer, indices) => {
                let element = self.element(tables, &texts, *buffer, indices);
                self.line(format!("prefetch {element}"));
            }
            Stmt::Call { function, inputs, outputs } => {
                let [inputs, outputs] = [inputs, outputs].map(|ids| self.buffer_names(&tables.buffers, ids));
                self.line(format!("{outputs}{}host{function}({inputs})", if outputs.is_empty() { "" } else { " = " }));
            }
        }
    }
}
