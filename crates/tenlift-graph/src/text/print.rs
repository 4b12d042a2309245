//! Printing. What a subgraph captures is printed as a use of the outer value, as a person would write it.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, ToText};
use tenlift_core::{DType, Int, IntParts, Scalar, Symbol, Tensor};

use super::VERSION;
use super::lex::{is_name_character, is_word};
use super::literal::RESERVED;
use crate::internal::*;
use crate::names::Names;
use crate::{Arg, Check, Definition, Graph, Kind, Node, OpDef, Promotion, Type, Value};

/// The most elements of a constant that are written in the text itself.
const MAX_INLINE_ELEMENTS: usize = 64;

type Key = fn(&str, &Tensor) -> String;

/// The text of `graph`, and the large constants by key, which the text expects in the safetensors file named `file`.
/// `key` makes each one's key from its name.
pub fn print(graph: &Graph, file: &str, key: Key) -> (String, Vec<(String, Tensor)>) {
    let Printer { text, stored: constants, .. } = print_graph(graph, file, key);
    (format!("tenlift {VERSION}\n{text}"), constants)
}

/// Each line of the graph's `Display`, with the source of the node that it belongs to.
pub fn lines(graph: &Graph) -> Vec<(String, Option<Arc<str>>)> {
    let file = format!("{}.safetensors", graph.name);
    let Printer { text, sources, .. } = print_graph(graph, &file, |name, _| name.into());
    let sources = [None].into_iter().chain(sources).chain([None]);
    text.lines().map(String::from).zip(sources).collect()
}

pub(super) fn print_graph<'a>(graph: &Graph, file: &'a str, key: Key) -> Printer<'a> {
    let (text, stored, keys, source, sources) = Default::default();
    let mut printer = Printer { text, depth: 1, names: Names::new(graph), file, key, stored, keys, source, sources };
    let mut printed = Printed::new(graph, graph.inputs.iter().map(|input| value_name(&input.name)));
    let inputs = graph.inputs.iter().map(|input| {
        let binds = input.binds.as_ref().map(|symbol| format!(" = {}", symbol_name(symbol))).unwrap_or_default();
        format!("{}: {}{binds}", value_name(&input.name), type_text(graph.type_of(input.value)))
    });
    printer.text = format!("graph {}({}) {{\n", word(&graph.name), join(inputs));
    printer.assumptions(graph);
    printer.nodes(&mut printed);
    let outputs = join(graph.outputs.iter().map(|output| {
        let value = printer.operand(&mut printed, output.value);
        if value == value_name(&output.name) { value } else { format!("{} = {value}", word(&output.name)) }
    }));
    printer.line(format!("return {outputs}").trim_end());
    printer.text += "}\n";
    printer
}

pub(super) struct Printer<'a> {
    pub text: String,
    /// The source of the node that is being printed, and that of each line so far.
    source: Option<Arc<str>>,
    sources: Vec<Option<Arc<str>>>,
    depth: usize,
    names: Names,
    file: &'a str,
    key: Key,
    stored: Vec<(String, Tensor)>,
    /// The key of each stored constant, by its address, so that one that several subgraphs use is stored once.
    keys: FxHashMap<(*const u8, Type), String>,
}

/// A graph, and the text of those of its values that have been printed.
struct Printed<'a> {
    graph: &'a Graph,
    texts: SecondaryMap<Value, String>,
}

impl<'a> Printed<'a> {
    fn new(graph: &'a Graph, inputs: impl IntoIterator<Item = String>) -> Printed<'a> {
        let mut texts = SecondaryMap::new();
        graph.inputs.iter().zip(inputs).for_each(|(input, text)| texts[input.value] = text);
        Printed { graph, texts }
    }
}

impl Printer<'_> {
    fn line(&mut self, line: &str) {
        self.sources.push(self.source.clone());
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
    }

    fn assumptions(&mut self, graph: &Graph) {
        let sizes = &graph.sizes;
        if sizes.optimistic && graph.broadcasts_inputs() {
            self.line("optimistic");
        }
        let shapes = graph.inputs.iter().flat_map(|input| &graph.type_of(input.value).shape).flat_map(Int::symbols);
        let bound = shapes.chain(graph.inputs.iter().filter_map(|input| input.binds.clone()));
        let mut hints: Vec<_> = bound.filter_map(|symbol| sizes.hints.get_key_value(&symbol)).collect();
        hints.sort();
        hints.dedup();
        for (symbol, value) in hints {
            self.line(&format!("hint {} = {value}", symbol_name(symbol)));
        }
        for (symbol, members) in &sizes.broadcasts {
            self.line(&format!("size {} = broadcast({})", symbol_name(symbol), join(members.iter().map(size_text))));
        }
        sizes.checks.iter().for_each(|check| self.check(check));
    }

    fn check(&mut self, check: &Check) {
        let (left, right) = (size_text(&check.left), size_text(&check.right));
        self.line(&format!("check {left} {} {right}, {:?}", check.relation, check.reason));
    }

    fn fresh(&mut self, graph: &Graph, value: Value) -> Arc<str> {
        self.names.fresh(graph.values[value].name.as_ref())
    }

    /// The text of a use of `value`. A constant tensor is defined just before its first use.
    fn operand(&mut self, printed: &mut Printed<'_>, value: Value) -> String {
        let data = &printed.graph.values[value];
        match &data.definition {
            Definition::Scalar(scalar) => return typed_text(*scalar),
            Definition::Size(size) => return format!("i64({})", size_text(size)),
            Definition::Constant(tensor) if printed.texts[value].is_empty() => {
                let name = self.fresh(printed.graph, value);
                let contents = if tensor.len() <= MAX_INLINE_ELEMENTS {
                    format!("[{}]", join(tensor.scalars().map(element_text)))
                } else {
                    let key = self.keys.entry((tensor.bytes().as_ptr(), data.ty.clone())).or_insert_with(|| {
                        let key = (self.key)(&name, tensor);
                        // Safetensors has no name for `c128`.
                        self.stored.push((key.clone(), tensor.as_pairs()));
                        key
                    });
                    format!("from {:?} {key:?}", self.file)
                };
                printed.texts[value] = value_name(&name);
                self.line(&format!("{} = constant {} {contents}", printed.texts[value], data.ty));
            }
            _ => {}
        }
        printed.texts[value].clone()
    }

    /// Prints the nodes, and each local check where it is tested.
    fn nodes(&mut self, printed: &mut Printed<'_>) {
        let graph = printed.graph;
        for (position, checks) in graph.checks_by_node().into_iter().enumerate() {
            checks.into_iter().for_each(|check| self.check(check));
            let Some(node) = graph.nodes.get(position) else { break };
            let outer = std::mem::replace(&mut self.source, node.origin.source.clone());
            self.node_text(printed, node);
            self.source = outer;
        }
    }

    fn node_text(&mut self, printed: &mut Printed<'_>, node: &Node) {
        let graph = printed.graph;
        let operands: Vec<String> = node.operands().into_iter().map(|value| self.operand(printed, value)).collect();
        let mut head = join(node.results.iter().map(|&result| {
            printed.texts[result] = value_name(&self.fresh(graph, result));
            format!("{}: {}", printed.texts[result], type_text(graph.type_of(result)))
        }));
        head += if head.is_empty() { "" } else { " = " };
        let keyword = graph.op_name(node);
        match &node.kind {
            Kind::Op(op) => {
                let arguments = arguments(graph, &graph.registry[*op], node, operands);
                return self.line(&format!("{head}{}({arguments})", word(keyword)));
            }
            Kind::Host { function } => {
                let types = join(node.results.iter().map(|&result| type_text(graph.type_of(result))));
                let arrow = if types.is_empty() { "" } else { " -> " };
                return self.line(&format!("{head}host {}({}){arrow}{types}", word(function), operands.join(", ")));
            }
            Kind::Bind { symbols } => {
                return self.line(&format!("size {} = {}", join(symbols.iter().map(symbol_name)), operands[0]));
            }
            Kind::If { then, otherwise, .. } => {
                self.block(&format!("{head}if {}", operands[0]), then, &operands[1..]);
                self.block("} else", otherwise, &operands[1..]);
            }
            Kind::While { condition, body, varying } => {
                let mut inputs = operands.clone();
                let carried = join((0..node.results.len()).map(|position| {
                    inputs[position] = value_name(&self.fresh(body, body.inputs[position].value));
                    let ty = body.type_of(body.inputs[position].value);
                    let varies = ty.shape.iter().flat_map(Int::symbols).any(|symbol| varying.contains(&symbol));
                    let ty = if varies { format!(": {}", type_text(ty)) } else { String::new() };
                    format!("{}{ty} = {}", inputs[position], operands[position])
                }));
                self.block(&format!("{head}while ({carried})"), condition, &inputs);
                self.block("} do", body, &inputs);
            }
            Kind::Scan(scan) => {
                let (body, mut inputs) = (&scan.body, operands[1..].to_vec());
                let parameters = join((0..scan.carried + scan.scanned).map(|position| {
                    inputs[position] = value_name(&self.fresh(body, body.inputs[position].value));
                    let sign = if position < scan.carried { "=" } else { "in" };
                    format!("{} {sign} {}", inputs[position], operands[1 + position])
                }));
                self.block(&format!("{head}{keyword} {} ({parameters})", operands[0]), body, &inputs);
            }
            Kind::Map { body, .. } | Kind::Adjoint { body } => {
                self.function(&format!("{head}{keyword}({})", operands.join(", ")), body, 0, &[]);
            }
            Kind::Custom { body, rule, explicit, .. } => {
                let (operands, captures) = operands.split_at(*explicit);
                self.function(&format!("{head}{keyword}({})", operands.join(", ")), body, *explicit, captures);
                self.function("} rule", rule, *explicit, captures);
            }
        }
        self.line("}");
    }

    /// Prints a subgraph whose inputs are parameters, but for `captures` from the position `first_capture` on.
    fn function(&mut self, head: &str, graph: &Graph, first_capture: usize, captures: &[String]) {
        let (mut inputs, mut parameters) = (Vec::new(), Vec::new());
        for (position, input) in graph.inputs.iter().enumerate() {
            let capture = position.checked_sub(first_capture).and_then(|position| captures.get(position));
            inputs.push(capture.cloned().unwrap_or_else(|| {
                let name = value_name(&self.fresh(graph, input.value));
                parameters.push(format!("{name}: {}", type_text(graph.type_of(input.value))));
                name
            }));
        }
        self.block(&format!("{head} ({})", parameters.join(", ")), graph, &inputs);
    }

    /// Prints all of a subgraph but its closing brace.
    fn block(&mut self, head: &str, graph: &Graph, inputs: &[String]) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
        let mut printed = Printed::new(graph, inputs.iter().cloned());
        self.nodes(&mut printed);
        let outputs = join(graph.outputs.iter().map(|output| self.operand(&mut printed, output.value)));
        self.line(format!("return {outputs}").trim_end());
        self.depth -= 1;
    }
}

fn arguments(graph: &Graph, op: &OpDef, node: &Node, operands: Vec<String>) -> String {
    let promotes = !matches!(op.promotion, Promotion::None);
    let takes_part = op.params.iter().zip(&node.args).flat_map(|(param, arg)| {
        arg.items().iter().filter(|item| matches!(item, Arg::Value(_))).map(|_| promotes && param.promoted)
    });
    let takes_part: Vec<bool> = takes_part.collect();
    // Beside a named value that takes part in promotion, a number gets its dtype back by itself.
    let anchored = takes_part.iter().zip(&operands).any(|(takes_part, text)| *takes_part && text.starts_with('%'));
    let mut operands = node.operands().into_iter().zip(operands).zip(takes_part).map(|((value, text), takes_part)| {
        let prefix = format!("{}(", graph.type_of(value).dtype);
        match text.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(')')) {
            Some(number) if anchored && takes_part && !number.starts_with("0x") && !number.contains(',') => {
                number.to_owned()
            }
            _ => text,
        }
    });
    let (mut parts, mut positional) = (Vec::new(), true);
    for (param, arg) in op.params.iter().zip(&node.args) {
        let omitted = param.default.as_ref() == Some(arg);
        positional &= param.is_operand() && !omitted;
        if !omitted {
            let text = argument(arg, &mut operands);
            parts.push(if positional { text } else { format!("{}={text}", param.name) });
        }
    }
    parts.join(", ")
}

fn argument(arg: &Arg, operands: &mut impl Iterator<Item = String>) -> String {
    match arg {
        Arg::None => "none".into(),
        Arg::Value(_) => operands.next().unwrap_or_default(),
        Arg::Int(size) => size_text(size),
        Arg::Scalar(scalar) => match element_text(*scalar) {
            text if matches!(scalar.dtype(), DType::F64 | DType::Bool | DType::U64) && !text.starts_with("0x") => text,
            _ => typed_text(*scalar),
        },
        Arg::Str(text) => format!("{text:?}"),
        Arg::DType(dtype) => dtype.to_string(),
        Arg::List(items) => format!("[{}]", join(items.iter().map(|item| argument(item, operands)))),
    }
}

/// A number with its dtype: `f32(0.5)` or `c64(0.5, 2.0)`.
fn typed_text(scalar: Scalar) -> String {
    let (dtype, text) = (scalar.dtype(), element_text(scalar));
    if dtype.is_complex() { format!("{dtype}{text}") } else { format!("{dtype}({text})") }
}

/// A number, or its bits where no number reads back as them: an unusual NaN, say.
fn element_text(scalar: Scalar) -> String {
    if scalar.dtype().is_complex() {
        return format!("({})", join(scalar.parts().map(element_text)));
    }
    let text = scalar.to_string();
    let exact =
        !scalar.dtype().is_float() || text.parse::<f64>().is_ok_and(|read| Scalar::of(scalar.dtype(), read) == scalar);
    if exact { text } else { format!("{:#x}", scalar.bits()) }
}

fn size_text(size: &Int) -> String {
    size.to_text(&|atom| {
        if let Atom::Symbol(symbol) = atom { symbol_name(symbol) } else { Int::from(atom.clone()).to_string() }
    })
}

fn type_text(ty: &Type) -> String {
    format!("{}[{}]", ty.dtype, join(ty.shape.iter().map(size_text)))
}

fn symbol_name(symbol: &Symbol) -> String {
    if RESERVED.contains(&symbol.name()) { format!("{:?}", symbol.name()) } else { word(symbol.name()) }
}

fn word(name: &str) -> String {
    if is_word(name) { name.into() } else { format!("{name:?}") }
}

fn value_name(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_name_character) { format!("%{name}") } else { format!("%{name:?}") }
}

fn join(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}
