//! The text of a symbolic integer. Unary minus binds tightest; `*`, `//` and `%` come next, from the left.

use std::fmt::{self, Write};

use super::{Atom, Int, IntParts, Operation, Symbol};

impl Int {
    fn to_operand(&self, name: &dyn Fn(&Atom) -> String) -> String {
        match self.as_atom() {
            Some(atom) => atom.to_text(name, false),
            None if self.terms.is_none() => self.to_text(name),
            None => format!("({})", self.to_text(name)),
        }
    }
}

/// Printing with names of the caller's choice.
#[easy_ext::ext(ToText)]
impl Int {
    /// The text of this integer, with `name` spelling its variables, symbols and data.
    pub fn to_text(&self, name: &dyn Fn(&Atom) -> String) -> String {
        let mut terms: Vec<_> = self.all_terms().collect();
        // Added terms come first, and larger strides before smaller, as a person would write an index.
        terms.sort_by_key(|term| {
            (term.coefficient < 0, std::cmp::Reverse((term.factors.len(), term.coefficient.unsigned_abs())))
        });
        let mut text = String::new();
        for term in &terms {
            let negated = text.is_empty() && term.coefficient < 0;
            text += match (text.is_empty(), term.coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let magnitude = term.coefficient.unsigned_abs();
            let alone = term.factors.len() == 1 && magnitude == 1 && !negated;
            let mut factors: Vec<_> = term.factors.iter().map(|atom| atom.to_text(name, alone)).collect();
            if magnitude != 1 || factors.is_empty() {
                factors.push(magnitude.to_string());
            }
            text += &factors.join(" * ");
        }
        if text.is_empty() { "0".into() } else { text }
    }
}

impl Atom {
    fn to_text(&self, name: &dyn Fn(&Atom) -> String, alone: bool) -> String {
        let Atom::Apply(operation, a, b) = self else { return name(self) };
        let sign = match operation {
            Operation::Min => return format!("min({}, {})", a.to_text(name), b.to_text(name)),
            Operation::Max => return format!("max({}, {})", a.to_text(name), b.to_text(name)),
            Operation::Div => "//",
            Operation::Mod => "%",
        };
        let text = format!("{} {sign} {}", a.to_operand(name), b.to_operand(name));
        if alone { text } else { format!("({text})") }
    }
}

/// A name that is not a plain identifier is quoted.
impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        let plain = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if plain {
            return f.write_str(name);
        }
        f.write_char('"')?;
        name.chars().try_for_each(|c| if c == '\'' { f.write_char(c) } else { write!(f, "{}", c.escape_debug()) })?;
        f.write_char('"')
    }
}

impl fmt::Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_text(&|atom| match atom {
            Atom::Symbol(symbol) => symbol.to_string(),
            Atom::Var(var) => format!("i{}", var.0),
            Atom::Data(number) => format!("e{number}"),
            Atom::Apply(..) => Int::from(atom.clone()).to_string(),
        }))
    }
}

impl fmt::Debug for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
