//! Tokens, read one at a time. Line breaks mean nothing but the end of a comment.

use std::borrow::Cow;
use std::fmt;

use tenlift_core::{Error, Result, error};

/// A line and a column, both counted from 1, the column in characters.
#[derive(Clone, Copy)]
pub(super) struct Position {
    line: usize,
    column: usize,
}

impl Position {
    pub(super) fn error(self, message: impl fmt::Display) -> Error {
        error!(Parse, "{self}: {message}")
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    /// `%name` or `%"name"`.
    Value(Cow<'a, str>),
    Quoted(String),
    Number(&'a str),
    Sign(&'static str),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Token::Word(text) | Token::Number(text) | Token::Sign(text) => write!(f, "`{text}`"),
            Token::Value(name) => write!(f, "`%{name}`"),
            Token::Quoted(text) => write!(f, "{text:?}"),
            Token::End => f.write_str("the end of the text"),
        }
    }
}

/// Longer signs come before their prefixes.
const SIGNS: [&str; 18] =
    ["->", "==", "<=", "//", "(", ")", "[", "]", "{", "}", ",", ":", "=", "+", "-", "*", "%", "~"];

/// Whether `c` may stand in a name without quotes.
pub(super) fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

/// Whether `name` reads back as one word.
pub(super) fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_') && name.chars().all(is_name_character)
}

/// The token at hand, and the text after it.
#[derive(Clone)]
pub(super) struct Lexer<'a> {
    pub(super) token: Token<'a>,
    pub(super) position: Position,
    rest: &'a str,
    next_position: Position,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Result<Lexer<'a>> {
        let (rest, position) = (text.strip_prefix('\u{feff}').unwrap_or(text), Position { line: 1, column: 1 });
        let mut lexer = Lexer { token: Token::End, position, rest, next_position: position };
        lexer.advance()?;
        Ok(lexer)
    }

    /// Moves on, and returns the token that was at hand.
    pub(super) fn advance(&mut self) -> Result<Token<'a>> {
        loop {
            self.take_while(char::is_whitespace);
            if !self.rest.starts_with('#') {
                break;
            }
            self.take_while(|c| !matches!(c, '\n' | '\r'));
        }
        self.position = self.next_position;
        let next = self.read()?;
        Ok(std::mem::replace(&mut self.token, next))
    }

    /// Whether `sign` follows the token at hand.
    pub(super) fn precedes(&self, sign: &'static str) -> bool {
        let mut ahead = self.clone();
        ahead.advance().is_ok() && ahead.token == Token::Sign(sign)
    }

    /// Whether the token at hand is this sign or word.
    pub(super) fn at(&self, text: &str) -> bool {
        matches!(self.token, Token::Sign(found) | Token::Word(found) if found == text)
    }

    /// Moves past this sign or word, if it is at hand.
    pub(super) fn eat(&mut self, text: &str) -> Result<bool> {
        if self.at(text) { self.advance().map(|_| true) } else { Ok(false) }
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text)? { Ok(()) } else { Err(self.unexpected(format_args!("`{text}`"))) }
    }

    pub(super) fn unexpected(&self, wanted: impl fmt::Display) -> Error {
        self.position.error(format_args!("expected {wanted}, but found {}", self.token))
    }

    /// A word or a quoted string.
    pub(super) fn name(&mut self, what: &str) -> Result<String> {
        let name = match &self.token {
            Token::Word(word) => (*word).to_owned(),
            Token::Quoted(text) => text.clone(),
            _ => return Err(self.unexpected(what)),
        };
        self.advance().map(|_| name)
    }

    fn read(&mut self) -> Result<Token<'a>> {
        let Some(first) = self.rest.chars().next() else { return Ok(Token::End) };
        let after = &self.rest[first.len_utf8()..];
        Ok(match first {
            '"' => Token::Quoted(self.quoted()?),
            '%' if after.starts_with(|c| c == '"' || is_name_character(c)) => {
                self.take(1);
                let quoted = after.starts_with('"');
                Token::Value(if quoted { self.quoted()?.into() } else { self.take_while(is_name_character).into() })
            }
            '0'..='9' => {
                let (hexadecimal, mut previous) = (self.rest.starts_with("0x"), ' ');
                Token::Number(self.take_while(|c| {
                    let exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E') && !hexadecimal;
                    is_name_character(c) || (exponent && matches!(c, '+' | '-'))
                }))
            }
            _ if first.is_alphabetic() || first == '_' => Token::Word(self.take_while(is_name_character)),
            _ => {
                let sign = SIGNS.into_iter().find(|sign| self.rest.starts_with(sign));
                let sign = sign.ok_or_else(|| self.position.error(format_args!("unexpected character {first:?}")))?;
                self.take(sign.len());
                Token::Sign(sign)
            }
        })
    }

    fn quoted(&mut self) -> Result<String> {
        self.take(1);
        let mut text = String::new();
        loop {
            text += self.take_while(|c| !matches!(c, '"' | '\\' | '\n'));
            let escape = self.next_position;
            match self.take_character() {
                Some('"') => return Ok(text),
                Some('\\') => text.push(self.escaped().ok_or_else(|| escape.error("unknown escape in a string"))?),
                _ => return Err(self.position.error("the string has no closing quote")),
            }
        }
    }

    fn escaped(&mut self) -> Option<char> {
        match self.take_character()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            '0' => Some('\0'),
            'u' if self.take_character()? == '{' => {
                let code = u32::from_str_radix(self.take_while(|c| c.is_ascii_hexdigit()), 16).ok()?;
                char::from_u32(code).filter(|_| self.take_character() == Some('}'))
            }
            other => matches!(other, '"' | '\'' | '\\').then_some(other),
        }
    }

    fn take_character(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.take(next.len_utf8());
        Some(next)
    }

    fn take_while(&mut self, mut test: impl FnMut(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()))
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        for c in taken.chars() {
            let Position { line, column } = self.next_position;
            self.next_position =
                if c == '\n' { Position { line: line + 1, column: 1 } } else { Position { line, column: column + 1 } };
        }
        self.rest = rest;
        taken
    }
}
