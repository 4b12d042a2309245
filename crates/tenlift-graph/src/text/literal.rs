//! Parsing what stands inside a statement: numbers, sizes, types, operands and attributes.

use tenlift_core::int::Operation;
use tenlift_core::limits::MAX_NESTING;
use tenlift_core::{DType, Int, IntParts, Priority, Result, Scalar, Symbol, ensure, error, promote};

use super::lex::Token;
use super::parse::Parser;
use crate::internal::*;
use crate::{Arg, ParamKind, Type, Value};

/// Words that are not taken for the name of a size.
pub(super) const RESERVED: [&str; 5] = ["true", "false", "none", "inf", "nan"];

/// The most symbols and operations in one size. Multiplying out sums could otherwise take any time.
const MAX_ATOMS: usize = 256;

impl Parser<'_> {
    /// Items between commas, up to and past `close`. A last comma is allowed.
    pub(super) fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.lexer.eat(close)? {
            // A list may be all the elements of a tensor.
            items.try_reserve(1).map_err(|_| error!(Limit, "cannot allocate a list of over {} items", items.len()))?;
            items.push(item(self)?);
            if !self.lexer.eat(",")? && !self.lexer.at(close) {
                return Err(self.lexer.unexpected(format_args!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// A [`Parser::list`] in round brackets.
    pub(super) fn tuple<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.lexer.expect("(")?;
        self.list(")", item)
    }

    /// One or more items between commas.
    pub(super) fn series<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.lexer.eat(",")? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let position = self.lexer.position;
        ensure!(self.depth < MAX_NESTING, Parse, "{position}: brackets are nested more than {MAX_NESTING} deep");
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub(super) fn dtype(&mut self) -> Result<DType> {
        let position = self.lexer.position;
        self.lexer.name("a dtype")?.parse().map_err(|error| position.error(error))
    }

    pub(super) fn ty(&mut self) -> Result<Type> {
        let dtype = self.dtype()?;
        let shape = if self.lexer.eat("[")? { self.list("]", Self::size)? } else { Vec::new() };
        Ok(Type { dtype, shape })
    }

    /// A number that is to be of `dtype`, or the bits of one in hexadecimal. A complex one is `(real, imaginary)`.
    pub(super) fn element(&mut self, dtype: DType) -> Result<Scalar> {
        if dtype.is_complex() {
            self.lexer.expect("(")?;
            let real = self.element(dtype.real())?;
            self.lexer.expect(",")?;
            let imaginary = self.element(dtype.real())?;
            return self.lexer.expect(")").map(|()| Scalar::complex(dtype, real, imaginary));
        }
        let position = self.lexer.position;
        if let Token::Number(text) = self.lexer.token
            && let Some(Ok(bits)) = text.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16))
            && Scalar::from_bits(dtype, bits).bits() == bits
        {
            return self.lexer.advance().map(|_| Scalar::from_bits(dtype, bits));
        }
        let number = match self.number()? {
            Arg::Scalar(scalar) => scalar,
            Arg::Int(size) if let Some(constant) = size.as_constant() => constant.into(),
            _ => return Err(position.error("expected a number")),
        };
        let element = number.cast(dtype);
        let fits = dtype.is_float() || element.to::<f64>() == number.to::<f64>();
        if fits { Ok(element) } else { Err(position.error(format_args!("{number} is not a value of {dtype}"))) }
    }

    /// A `bool`, a float, or an integer that may be symbolic.
    fn number(&mut self) -> Result<Arg> {
        let mut ahead = self.lexer.clone();
        let negative = ahead.eat("-")?;
        let signed = |value: f64| Scalar::from(if negative { -value } else { value });
        let scalar = match ahead.token {
            Token::Word(word @ ("true" | "false")) if !negative => (word == "true").into(),
            Token::Word("inf") => signed(f64::INFINITY),
            Token::Word("nan") => signed(f64::NAN),
            Token::Number(text) if text.parse::<i64>().is_err() => match (text.parse::<u64>(), text.parse::<f64>()) {
                (Ok(large), _) if !negative => large.into(),
                (Ok(large), _) if large == i64::MIN.unsigned_abs() => i64::MIN.into(),
                (_, Ok(float)) if text.contains(['.', 'e', 'E']) => signed(float),
                (_, Ok(_)) => return Err(ahead.position.error(format_args!("{text} does not fit in 64 bits"))),
                _ => return Err(ahead.position.error(format_args!("`{text}` is not a number"))),
            },
            _ => return self.size().map(Arg::Int),
        };
        ahead.advance()?;
        self.lexer = ahead;
        Ok(Arg::Scalar(scalar))
    }

    pub(super) fn size(&mut self) -> Result<Int> {
        let mut sum = self.product()?;
        while self.lexer.at("+") || self.lexer.at("-") {
            let subtract = self.lexer.advance()? == Token::Sign("-");
            let term = self.product()?;
            sum = self.bounded(if subtract { sum - term } else { sum + term })?;
        }
        Ok(sum)
    }

    fn product(&mut self) -> Result<Int> {
        let mut product = self.factor()?;
        while let Token::Sign(sign @ ("*" | "//" | "%")) = self.lexer.token {
            self.lexer.advance()?;
            let (position, factor) = (self.lexer.position, self.factor()?);
            let is_valid = sign == "*" || factor.as_constant().is_none_or(|divisor| divisor > 0);
            ensure!(is_valid, Parse, "{position}: a divisor must be positive");
            product = self.bounded(match sign {
                "*" => product * factor,
                "//" => product / factor,
                _ => product % factor,
            })?;
        }
        Ok(product)
    }

    fn bounded(&self, size: Int) -> Result<Int> {
        let position = self.lexer.position;
        ensure!(size.atom_count() <= MAX_ATOMS, Parse, "{position}: a size has more than {MAX_ATOMS} parts");
        Ok(size)
    }

    fn factor(&mut self) -> Result<Int> {
        let position = self.lexer.position;
        match self.lexer.token {
            Token::Number(text) if let Ok(constant) = text.parse::<i64>() => {
                self.lexer.advance().map(|_| constant.into())
            }
            Token::Sign("-") => self.nested(|parser| parser.lexer.advance().and_then(|_| Ok(-parser.factor()?))),
            Token::Sign("(") => self.nested(|parser| {
                parser.lexer.advance()?;
                let inner = parser.size()?;
                parser.lexer.expect(")").map(|()| inner)
            }),
            Token::Word(name @ ("min" | "max")) if self.lexer.precedes("(") => {
                self.lexer.advance()?;
                self.lexer.advance()?;
                let operation = if name == "min" { Operation::Min } else { Operation::Max };
                match &self.nested(|parser| parser.list(")", Self::size))?[..] {
                    [a, b] => self.bounded(Int::apply(operation, a, b)),
                    _ => Err(position.error(format_args!("`{name}` takes two sizes"))),
                }
            }
            Token::Word(word) if RESERVED.contains(&word) => Err(self.lexer.unexpected("a size")),
            _ => {
                let name = self.lexer.name("a size")?;
                if self.in_signature {
                    return Ok(self.symbols.entry(name).or_insert_with_key(|name| Symbol::new(name).into()).clone());
                }
                if let Some(declared) = self.declared.as_mut().filter(|_| !self.symbols.contains_key(&name)) {
                    return Ok(declared.declare(name, position));
                }
                let unknown = || position.error(format_args!("`{name}` is not a size that the inputs give"));
                self.symbols.get(&name).cloned().ok_or_else(unknown)
            }
        }
    }

    /// An argument for a parameter of this kind, which decides whether a name is a string or a size.
    pub(super) fn argument(&mut self, kind: Option<ParamKind>) -> Result<Arg> {
        let position = self.lexer.position;
        let none_is_choice = matches!(kind, Some(ParamKind::Choice(choices)) if choices.contains(&"none"));
        match &self.lexer.token {
            Token::Sign("[") => self.nested(|parser| {
                parser.lexer.advance()?;
                parser.list("]", |parser| parser.argument(kind)).map(Arg::List)
            }),
            Token::Value(name) => {
                let value = self.values.get(&**name).copied();
                let value = value.ok_or_else(|| position.error(format_args!("`%{name}` is not defined")))?;
                self.lexer.advance().map(|_| value.into())
            }
            Token::Word("none") if !none_is_choice => self.lexer.advance().map(|_| Arg::None),
            Token::Word(word) if word.parse::<DType>().is_ok() && self.lexer.precedes("(") => {
                let dtype = self.dtype()?;
                let number = if dtype.is_complex() { self.element(dtype)?.into() } else { self.in_brackets(dtype)? };
                let is_operand = matches!(kind, Some(ParamKind::Tensor | ParamKind::Tensors));
                if is_operand { self.builder.operand(&number, dtype).map(Arg::Value) } else { Ok(number) }
            }
            // With no kind there is no such parameter, which the builder is about to say.
            Token::Word(_) | Token::Quoted(_)
                if matches!(kind, None | Some(ParamKind::Str | ParamKind::Choice(_) | ParamKind::DType)) =>
            {
                self.lexer.name("a string").map(Arg::from)
            }
            Token::Word(_) | Token::Quoted(_) | Token::Number(_) | Token::Sign("-" | "(") => self.number(),
            _ => Err(self.lexer.unexpected("an argument")),
        }
    }

    /// The number of `dtype`, or the size, in the brackets that follow the name of that dtype.
    fn in_brackets(&mut self, dtype: DType) -> Result<Arg> {
        self.lexer.expect("(")?;
        let mut ahead = self.lexer.clone();
        while ahead.eat("-")? {}
        let is_number = matches!(ahead.token, Token::Number(_)) || RESERVED.iter().any(|word| ahead.at(word));
        let number = if is_number && ahead.precedes(")") { self.element(dtype)?.into() } else { self.size()?.into() };
        self.lexer.expect(")").map(|()| number)
    }

    /// A value, or a number, which is then a `bool`, an `i64` or an `f32`.
    pub(super) fn operand(&mut self) -> Result<Value> {
        let position = self.lexer.position;
        match self.argument(Some(ParamKind::Tensor))? {
            Arg::Value(value) => Ok(value),
            Arg::Int(size) => Ok(self.builder.size_value(size)),
            Arg::Scalar(number) => Ok(self.builder.scalar(number.cast(promote([(number.dtype(), Priority::Scalar)])?))),
            _ => Err(position.error("expected a value or a number")),
        }
    }
}
