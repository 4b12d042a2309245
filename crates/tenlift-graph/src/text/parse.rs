//! Parsing statements. Each goes straight to the builder, which does all the checking.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenlift_core::int::Computed;
use tenlift_core::{Int, Result, Symbol, Tensor, ensure};

use super::VERSION;
use super::lex::{Lexer, Position, Token};
use crate::internal::*;
use crate::{
    Arg, Builder, Check, Closure, Graph, Kind, Mode, ParamKind, Registry, Relation, Substitution, Type, Value, Values,
    varying_sizes,
};

/// Reads a graph. `load` is given the file and the key of each constant that the text refers to.
pub fn parse(
    text: &str,
    registry: &Arc<Registry>,
    load: &mut dyn FnMut(&str, &str) -> Result<Tensor>,
) -> Result<Graph> {
    let mut lexer = Lexer::new(text)?;
    if lexer.eat("tenlift")? {
        match lexer.token {
            Token::Number(version) if version.parse().is_ok_and(|version| (1..=VERSION).contains(&version)) => {}
            Token::Number(version) => {
                let message = format!("the text is of version {version}, but this tenlift reads up to {VERSION}");
                return Err(lexer.position.error(message));
            }
            _ => return Err(lexer.unexpected("a version number")),
        }
        lexer.advance()?;
    }
    lexer.expect("graph")?;
    let name = if lexer.at("(") { "main".into() } else { lexer.name("the graph's name")? };
    let builder = Builder::new(&name, registry.clone());
    Parser::new(lexer, &builder, load).graph()?;
    builder.finish()
}

/// Reads calls whose arguments are sizes, such as `split(i, 8), unroll(k, N // 2)`. Each name in those is a symbol.
pub fn parse_calls(text: &str) -> Result<Vec<(String, Vec<Int>)>> {
    let builder = &Builder::new("", Registry::empty().into());
    let load = &mut |_: &str, _: &str| unreachable!("a size holds no constant");
    let mut parser = Parser::new(Lexer::new(text)?, builder, load);
    let mut calls = Vec::new();
    while parser.lexer.token != Token::End {
        let name = parser.lexer.name("the name of a primitive")?;
        calls.push((name, parser.tuple(Parser::size)?));
        parser.lexer.eat(",")?;
    }
    Ok(calls)
}

pub(super) struct Parser<'a> {
    pub(super) lexer: Lexer<'a>,
    pub(super) builder: &'a Builder,
    load: &'a mut dyn FnMut(&str, &str) -> Result<Tensor>,
    pub(super) values: FxHashMap<Arc<str>, Value>,
    /// The names in scope, in order, each with the value that it hides.
    defined: Vec<(Arc<str>, Option<Value>)>,
    pub(super) symbols: FxHashMap<String, Int>,
    /// Whether a new name for a size declares it.
    pub(super) in_signature: bool,
    /// In the types of results and of carried values, a new name for a size declares a computed one. These are they.
    pub(super) declared: Option<Declared>,
    /// The names of the computed sizes in scope, in order.
    computed: Vec<String>,
    pub(super) depth: usize,
}

/// New names for sizes, each with a stand-in for the size that it turns out to name.
#[derive(Default)]
pub(super) struct Declared {
    names: Vec<(String, Position)>,
    stand_ins: Vec<Symbol>,
}

impl Declared {
    pub(super) fn declare(&mut self, name: String, position: Position) -> Int {
        // The space keeps it apart from the builder's symbols.
        let stand_in = Symbol::computed(&format!("new {name}"));
        if !self.stand_ins.contains(&stand_in) {
            self.stand_ins.push(stand_in.clone());
            self.names.push((name, position));
        }
        stand_in.into()
    }

    /// A new symbol of the builder's for each name, and what puts those in place of the stand-ins.
    fn symbols(&self, builder: &Builder) -> (Vec<Symbol>, Substitution) {
        let (symbols, mut sizes) =
            (Vec::from_iter(self.names.iter().map(|(name, _)| builder.new_symbol(name))), Substitution::default());
        self.stand_ins.iter().zip(&symbols).for_each(|(old, new)| sizes.insert(old.clone(), new.clone().into()));
        (symbols, sizes)
    }
}

/// A name that is being defined.
struct Binding {
    name: Arc<str>,
    position: Position,
}

impl<'a> Parser<'a> {
    fn new(lexer: Lexer<'a>, builder: &'a Builder, load: &'a mut dyn FnMut(&str, &str) -> Result<Tensor>) -> Self {
        let (values, defined, symbols, declared, computed) = Default::default();
        Parser { lexer, builder, load, values, defined, symbols, in_signature: true, declared, computed, depth: 0 }
    }

    /// A name with its type, if one is stated. New names for sizes in that are added to `declared`.
    fn annotated(&mut self, declared: &mut Declared) -> Result<(Binding, Option<Type>)> {
        let binding = self.binding()?;
        self.declared = Some(std::mem::take(declared));
        let ty = if self.lexer.eat(":")? { Some(self.ty()?) } else { None };
        *declared = self.declared.take().unwrap_or_default();
        Ok((binding, ty))
    }

    /// Gives `name` to a computed size, until the end of the block.
    fn name_size(&mut self, name: String, size: Int, position: Position) -> Result<()> {
        self.computed.push(name.clone());
        ensure!(self.symbols.insert(name, size).is_none(), Parse, "{position}: there is already a size of this name");
        Ok(())
    }

    /// Gives each declared name to the size that `sizes` has for its stand-in. A loop has named its own already.
    fn name_sizes(&mut self, declared: &Declared, sizes: &Substitution) -> Result<()> {
        for ((name, position), stand_in) in declared.names.iter().zip(&declared.stand_ins) {
            let unknown = || position.error(format_args!("`{name}` is not a size that the inputs give"));
            let size = sizes.get(stand_in).filter(|size| size.is_computed()).ok_or_else(unknown)?;
            if self.symbols.get(name) != Some(size) {
                self.name_size(name.clone(), size.clone(), *position)?;
            }
        }
        Ok(())
    }

    fn graph(mut self) -> Result<()> {
        self.tuple(Self::input)?;
        self.in_signature = false;
        self.lexer.expect("{")?;
        self.statements()?;
        let mut count = 0;
        self.list("}", |parser| {
            let position = parser.lexer.position;
            let name = match &parser.lexer.token {
                Token::Value(name) => name.to_string(),
                _ if parser.lexer.precedes("=") => {
                    let name = parser.lexer.name("the name of an output")?;
                    parser.lexer.advance().map(|_| name)?
                }
                _ => format!("output{count}"),
            };
            count += 1;
            parser.builder.output(&name, parser.operand()?).map_err(|error| error.context(position))
        })?;
        if self.lexer.token == Token::End { Ok(()) } else { Err(self.lexer.unexpected("the end of the text")) }
    }

    fn input(&mut self) -> Result<()> {
        let (binding, ty) = self.parameter()?;
        let binds =
            if self.lexer.eat("=")? { Some(Symbol::new(&self.lexer.name("the name of a size")?)) } else { None };
        self.symbols.extend(binds.iter().map(|symbol| (symbol.name().to_owned(), symbol.clone().into())));
        let value =
            self.builder.bound_input(&binding.name, ty, binds).map_err(|error| error.context(binding.position))?;
        self.shadow(&binding, value);
        Ok(())
    }

    fn binding(&mut self) -> Result<Binding> {
        let Token::Value(name) = &self.lexer.token else { return Err(self.lexer.unexpected("a name such as `%x`")) };
        let binding = Binding { name: (**name).into(), position: self.lexer.position };
        self.lexer.advance().map(|_| binding)
    }

    fn parameter(&mut self) -> Result<(Binding, Type)> {
        let binding = self.binding()?;
        self.lexer.expect(":")?;
        Ok((binding, self.ty()?))
    }

    /// Defines a name, which may hide one from outside. Returns the value that it hides.
    fn shadow(&mut self, binding: &Binding, value: Value) -> Option<Value> {
        self.builder.set_name(value, binding.name.clone());
        let hidden = self.values.insert(binding.name.clone(), value);
        self.defined.push((binding.name.clone(), hidden));
        hidden
    }

    /// Statements, up to and past `return`.
    fn statements(&mut self) -> Result<()> {
        while !self.lexer.eat("return")? {
            match self.lexer.token {
                Token::Word("size" | "check" | "hint" | "optimistic") => self.assumption()?,
                Token::Word("host" | "if" | "while" | "scan" | "reverse_scan") => {
                    self.definition(Vec::new(), &Declared::default())?
                }
                Token::Value(_) => {
                    let mut declared = Declared::default();
                    let results = self.series(|parser| parser.annotated(&mut declared))?;
                    self.lexer.expect("=")?;
                    self.definition(results, &declared)?;
                }
                _ => return Err(self.lexer.unexpected("a definition or `return`")),
            }
        }
        Ok(())
    }

    fn assumption(&mut self) -> Result<()> {
        let position = self.lexer.position;
        match self.lexer.advance()? {
            Token::Word("size") => {
                let names = self.series(|parser| parser.lexer.name("the name of a size"))?;
                self.lexer.expect("=")?;
                self.builder.set_source(position.to_string());
                let sizes = if names.len() == 1 && self.lexer.eat("broadcast")? {
                    let members = self.tuple(Self::size)?;
                    let are_given = !members.iter().any(Int::is_computed);
                    ensure!(are_given, Parse, "{position}: only sizes that the inputs give are broadcast by name");
                    vec![self.builder.declare_broadcast(&members)]
                } else {
                    self.builder.sizes_from(&names.iter().map(String::as_str).collect::<Vec<_>>(), self.operand()?)?
                };
                names.into_iter().zip(sizes).try_for_each(|(name, size)| self.name_size(name, size, position))?;
            }
            Token::Word("check") => {
                let left = self.size()?;
                let relation = match self.lexer.token {
                    Token::Sign("==") => Relation::Equal,
                    Token::Sign("<=") => Relation::AtMost,
                    Token::Sign("~") => Relation::Broadcast,
                    _ => return Err(self.lexer.unexpected("`==`, `<=` or `~`")),
                };
                self.lexer.advance()?;
                let right = self.size()?;
                let reason = if self.lexer.eat(",")? { self.lexer.name("a reason")? } else { position.to_string() };
                self.builder.require(&Check { relation, left, right, reason: reason.into() })?;
            }
            Token::Word("hint") => {
                let symbol = self.size()?;
                self.lexer.expect("=")?;
                match (symbol.as_symbol(), self.size()?.as_constant()) {
                    (Some(symbol), Some(value @ 0..)) => self.builder.hint(symbol.clone(), value),
                    _ => return Err(position.error("a hint gives a named size a constant that is not negative")),
                }
            }
            _ => self.builder.be_optimistic(),
        }
        Ok(())
    }

    fn definition(&mut self, names: Vec<(Binding, Option<Type>)>, declared: &Declared) -> Result<()> {
        let position = self.lexer.position;
        self.builder.set_source(position.to_string());
        let stated: Option<Vec<Type>> = names.iter().map(|(_, ty)| ty.clone()).collect();
        let results = self
            .node(position, stated.filter(|_| !declared.names.is_empty()), declared)
            .map_err(|error| if error.message().starts_with("line ") { error } else { error.context(position) })?;
        let (given, named) = (results.len(), names.len());
        ensure!(given == named, Parse, "{position}: the op has {given} result(s), but {named} name(s)");
        let found = self.builder.types_of(&results)?;
        let stated: Vec<Type> =
            names.iter().zip(&found).map(|((_, ty), found)| ty.as_ref().unwrap_or(found).clone()).collect();
        let sizes = varying_sizes(&found, &stated, &declared.stand_ins);
        self.name_sizes(declared, &sizes)?;
        for ((binding, stated), value) in names.into_iter().zip(results) {
            let (name, found) = (&binding.name, self.builder.type_of(value));
            if let Some(stated) = stated.map(|ty| sizes.apply_to_type(&ty)).filter(|stated| *stated != found) {
                return Err(binding.position.error(format_args!("`%{name}` is {found}, not {stated}")));
            }
            ensure!(self.shadow(&binding, value).is_none(), Parse, "{}: `%{name}` is defined twice", binding.position);
        }
        Ok(())
    }

    /// `stated` has the types of all the results, if they declare sizes.
    fn node(&mut self, position: Position, stated: Option<Vec<Type>>, declared: &Declared) -> Result<Values> {
        let (builder, name) = (self.builder, self.lexer.name("an op")?);
        // The statements of a subgraph move the source on.
        let here = || builder.set_source(position.to_string());
        match name.as_str() {
            "constant" => Ok([self.constant()?].into_iter().collect()),
            "if" => {
                let (condition, then) = (self.operand()?, self.block(&[])?);
                self.lexer.expect("else")?;
                let otherwise = self.block(&[])?;
                here();
                let Some(stated) = stated else { return builder.if_node(condition, then, otherwise) };
                let (varying, sizes) = declared.symbols(builder);
                let types: Vec<Type> = stated.iter().map(|ty| sizes.apply_to_type(ty)).collect();
                builder.varying_if_node(condition, [then, otherwise], varying, &types)
            }
            "while" => {
                let mut declared = Declared::default();
                let carried = self.tuple(|parser| {
                    let (binding, ty) = parser.annotated(&mut declared)?;
                    parser.lexer.expect("=")?;
                    let value = parser.operand()?;
                    Ok(((binding, ty.unwrap_or_else(|| builder.type_of(value))), value))
                })?;
                let (mut parameters, initial): (Vec<_>, Vec<_>) = carried.into_iter().unzip();
                let (varying, sizes) = declared.symbols(builder);
                parameters.iter_mut().for_each(|(_, ty)| *ty = sizes.apply_to_type(ty));
                self.name_sizes(&declared, &sizes)?;
                let condition = self.block(&parameters)?;
                self.lexer.expect("do")?;
                let body = self.block(&parameters)?;
                here();
                builder.while_node(&initial, condition, body, varying)
            }
            "scan" | "reverse_scan" if self.lexer.token != Token::Sign("(") => {
                let (count, mut initial, mut xs) = (self.operand()?, Vec::new(), Vec::new());
                let names = self.tuple(|parser| {
                    let (binding, is_scanned) = (parser.binding()?, !(xs.is_empty() && parser.lexer.eat("=")?));
                    if is_scanned {
                        parser.lexer.expect("in")?;
                    }
                    (if is_scanned { &mut xs } else { &mut initial }).push(parser.operand()?);
                    Ok(binding)
                })?;
                let parameters: Vec<_> = names.into_iter().zip(builder.round_types(&initial, &xs)?).collect();
                let body = self.block(&parameters)?;
                here();
                builder.scan_node(count, &initial, &xs, body, name == "reverse_scan")
            }
            "host" => {
                let (function, operands) =
                    (self.lexer.name("the name of a host function")?, self.tuple(Self::operand)?);
                let types = if self.lexer.eat("->")? { self.series(Self::ty)? } else { Vec::new() };
                builder.host_call(&function, &operands, &types)
            }
            "custom_jvp" | "custom_vjp" => {
                let (operands, body) = (self.tuple(Self::operand)?, self.function()?);
                self.lexer.expect("rule")?;
                let rule = self.function()?;
                here();
                let mode = if name == "custom_jvp" { Mode::Forward } else { Mode::Reverse };
                builder.custom_node(&operands, body, rule, mode)
            }
            "map" | "adjoint" => {
                let (operands, Closure { graph, captures }) = (self.tuple(Self::operand)?, self.function()?);
                ensure!(captures.is_empty(), Parse, "{position}: the body of `{name}` may use only its own parameters");
                here();
                let ranks = operands.iter().zip(graph.input_types());
                let batched = ranks.map(|(&operand, ty)| builder.rank(operand) > ty.rank()).collect();
                let body = Arc::new(graph);
                let kind = if name == "map" { Kind::Map { body, batched } } else { Kind::Adjoint { body } };
                builder.node(kind, &operands, &[])
            }
            _ => self.application(&name),
        }
    }

    fn application(&mut self, name: &str) -> Result<Values> {
        let op = self.builder.registry().lookup(name)?;
        let params = &self.builder.registry()[op].params;
        let (mut args, mut keywords) = (Vec::new(), Vec::new());
        self.tuple(|parser| {
            match parser.lexer.token {
                Token::Word(keyword) if parser.lexer.precedes("=") => {
                    parser.lexer.advance()?;
                    parser.lexer.advance()?;
                    let param = params.iter().find(|param| param.answers_to(keyword));
                    keywords.push((keyword, parser.argument(param.map(|param| param.kind))?));
                }
                _ if !keywords.is_empty() => return Err(parser.lexer.unexpected("a named argument")),
                _ => {
                    // The items of a last list of tensors may stand without brackets: `concat(%a, %b)`.
                    let previous = args.len().checked_sub(1).and_then(|last| params.get(last));
                    let spread = previous.is_some_and(|param| param.kind == ParamKind::Tensors)
                        && !params.get(args.len()).is_some_and(|param| param.is_operand())
                        && matches!(parser.lexer.token, Token::Value(_));
                    let kind =
                        if spread { Some(ParamKind::Tensor) } else { params.get(args.len()).map(|param| param.kind) };
                    let arg = parser.argument(kind)?;
                    match args.last_mut().filter(|_| spread) {
                        Some(Arg::List(items)) => items.push(arg),
                        Some(only) => *only = Arg::List(vec![only.clone(), arg]),
                        None => args.push(arg),
                    }
                }
            }
            Ok(())
        })?;
        self.builder.apply_with(op, args, keywords)
    }

    fn constant(&mut self) -> Result<Value> {
        let (position, dtype) = (self.lexer.position, self.dtype()?);
        self.lexer.expect("[")?;
        let ty = Type { dtype, shape: self.list("]", Self::size)? };
        let shape = ty.static_shape().ok_or_else(|| position.error(format_args!("a constant cannot be {ty}")))?;
        let tensor = if self.lexer.eat("from")? {
            let (file, key) = (self.lexer.name("the name of a file")?, self.lexer.name("a key")?);
            let tensor = (self.load)(&file, &key)?.paired_into(dtype);
            ensure!(Type::of(&tensor) == ty, Parse, "{position}: {key:?} in {file:?} is {tensor:?}, not {ty}");
            tensor
        } else {
            self.lexer.expect("[")?;
            let elements = self.list("]", |parser| parser.element(dtype))?;
            let (wanted, given) = (Tensor::byte_size(dtype, &shape)? / dtype.size(), elements.len());
            ensure!(wanted == given, Parse, "{position}: {ty} takes {wanted} elements, but {given} are given");
            Tensor::from_fn(dtype, &shape, |position| elements[position])?
        };
        Ok(self.builder.constant(tensor))
    }

    /// A subgraph with its parameters in front.
    fn function(&mut self) -> Result<Closure> {
        let parameters = self.tuple(Self::parameter)?;
        self.block(&parameters)
    }

    fn block(&mut self, parameters: &[(Binding, Type)]) -> Result<Closure> {
        let (builder, outer, outer_sizes) = (self.builder, self.defined.len(), self.computed.len());
        let types: Vec<Type> = parameters.iter().map(|(_, ty)| ty.clone()).collect();
        self.lexer.expect("{")?;
        let closure = builder.subgraph(&types, |values| {
            for ((binding, _), &value) in parameters.iter().zip(values) {
                let is_new = self.shadow(binding, value).is_none_or(|hidden| !values.contains(&hidden));
                ensure!(is_new, Parse, "{}: `%{}` is defined twice", binding.position, binding.name);
            }
            self.statements()?;
            self.list("}", Self::operand).map(Values::from)
        });
        for (name, hidden) in self.defined.drain(outer..).rev() {
            match hidden {
                Some(value) => self.values.insert(name, value),
                None => self.values.remove(&name),
            };
        }
        self.computed.drain(outer_sizes..).for_each(|name| _ = self.symbols.remove(&name));
        closure
    }
}
