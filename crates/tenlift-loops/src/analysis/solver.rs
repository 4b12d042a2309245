//! Whether constraints on symbolic integers can all hold at once.
//!
//! Divisions, minima and maxima become new unknowns; equalities are substituted while they are still polynomials, so
//! that `i * N` and `j * N` meet once `i == j`; each product that is left counts as an unknown of its own; and the
//! linear system is decided by Fourier-Motzkin elimination, rounding every bound to an integer.

use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, Operation};
use tenlift_core::{Int, IntParts, Var};

/// Elimination gives up at this many rows. Systems from tiled nests stay under a hundred.
const MOST_ROWS: usize = 600;
/// How many minima and maxima are split into their two cases.
const MOST_CASES: usize = 5;

/// Constraints on variables, data and symbols. A divisor is taken to be positive, unless it divides a size.
#[derive(Clone, Debug, Default)]
pub struct System {
    /// Each of these is at least zero.
    pub non_negative: Vec<Int>,
    /// Each of these is zero.
    pub zero: Vec<Int>,
}

impl System {
    /// `false` if no integers satisfy the constraints. `true` if some do, or if that cannot be ruled out.
    pub fn may_hold(&self) -> bool {
        let mut polynomials = Polynomials::default();
        let mut zero: Vec<Int> = self.zero.iter().map(|int| polynomials.of(int)).collect();
        let given: Vec<Int> = self.non_negative.iter().map(|int| polynomials.of(int)).collect();
        let Polynomials { mut non_negative, mut cases, .. } = polynomials;
        non_negative.extend(given);
        while let Some(equation) = zero.pop() {
            let Some((var, value)) = solve(&equation) else {
                non_negative.extend([-&equation, equation]);
                continue;
            };
            for int in zero.iter_mut().chain(&mut non_negative).chain(cases.iter_mut().flatten()) {
                *int = int.with(var, &value);
            }
        }
        // The last to be met belong to the innermost loops, which are the likeliest to matter.
        cases.reverse();
        cases.truncate(MOST_CASES);
        may_hold_in_some_case(&mut non_negative, &cases)
    }
}

/// A variable that `equation == 0` gives the value of, and that value.
fn solve(equation: &Int) -> Option<(Var, Int)> {
    equation.terms().iter().rev().find_map(|term| {
        let [Atom::Var(var)] = term.factors[..] else { return None };
        let (stride, rest) = equation.linear_in(var)?;
        (stride.is(1) || stride.is(-1)).then(|| (var, -rest * stride))
    })
}

fn may_hold_in_some_case(non_negative: &mut Vec<Int>, cases: &[[Int; 2]]) -> bool {
    eliminate(rows(non_negative))
        && cases.split_first().is_none_or(|(either, later)| {
            either.iter().any(|case| {
                non_negative.push(case.clone());
                let holds = may_hold_in_some_case(non_negative, later);
                non_negative.pop();
                holds
            })
        })
}

/// Rewrites integers as polynomials, and collects what is known of the unknowns that this brings in.
#[derive(Default)]
struct Polynomials {
    unknowns: FxHashMap<Atom, Int>,
    count: u32,
    non_negative: Vec<Int>,
    /// Of each pair, at least one is not negative.
    cases: Vec<[Int; 2]>,
}

impl Polynomials {
    fn of(&mut self, int: &Int) -> Int {
        if !int.any(&mut |atom| matches!(atom, Atom::Apply(..))) {
            return int.clone();
        }
        let mut sum = Int::constant(int.offset());
        for term in int.terms() {
            sum = sum + term.factors.iter().map(|atom| self.atom(atom)).product::<Int>() * term.coefficient;
        }
        sum
    }

    fn atom(&mut self, atom: &Atom) -> Int {
        let Atom::Apply(operation, first, second) = atom else { return atom.clone().into() };
        if let Some(known) = self.unknowns.get(atom) {
            return known.clone();
        }
        let (a, b) = (self.of(first), self.of(second));
        self.count += 1;
        let mut value = Int::from(Var(u32::MAX - self.count));
        match operation {
            Operation::Div | Operation::Mod if first.is_size() && second.as_constant().is_none() => {}
            Operation::Div | Operation::Mod => {
                let quotient = if *operation == Operation::Div { value.clone() } else { self.of(&(first / second)) };
                let remainder = a - quotient * &b;
                self.non_negative.extend([b - 1 - &remainder, remainder.clone()]);
                if *operation == Operation::Mod {
                    value = remainder;
                }
            }
            Operation::Min | Operation::Max => {
                let gaps = [a, b].map(|side| (side - &value) * if *operation == Operation::Min { 1 } else { -1 });
                self.cases.push([-&gaps[0], -&gaps[1]]);
                self.non_negative.extend(gaps);
            }
        }
        self.unknowns.insert(atom.clone(), value.clone());
        value
    }
}

/// Coefficients and a constant, whose sum is at least zero.
type Row = (Vec<i64>, i64);

fn rows(non_negative: &[Int]) -> Vec<Row> {
    let mut columns: FxHashMap<&[Atom], usize> = FxHashMap::default();
    for term in non_negative.iter().flat_map(Int::terms) {
        let next = columns.len();
        columns.entry(&term.factors).or_insert(next);
    }
    let row = |entries: &mut dyn Iterator<Item = (usize, i64)>, constant| {
        let mut coefficients = vec![0; columns.len()];
        entries.for_each(|(column, coefficient)| coefficients[column] = coefficient);
        (coefficients, constant)
    };
    // A constant that has saturated no longer says what it was made to say.
    let sound = |int: &&Int| {
        int.terms().iter().map(|term| term.coefficient).chain([int.offset()]).all(|n| n.unsigned_abs() < 1 << 62)
    };
    let given = non_negative.iter().filter(sound).map(|int| {
        row(&mut int.terms().iter().map(|term| (columns[&term.factors[..]], term.coefficient)), int.offset())
    });
    let sizes = columns.iter().filter(|(factors, _)| factors.iter().all(|atom| matches!(atom, Atom::Symbol(_))));
    given.chain(sizes.map(|(_, &column)| row(&mut [(column, 1)].into_iter(), 0))).collect()
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// `false` if the rows contradict each other.
fn eliminate(mut rows: Vec<Row>) -> bool {
    loop {
        for (coefficients, constant) in &mut rows {
            match coefficients.iter().copied().fold(0, gcd) {
                0 if *constant < 0 => return false,
                0 => coefficients.clear(),
                1 => {}
                divisor => {
                    coefficients.iter_mut().for_each(|coefficient| *coefficient /= divisor);
                    *constant = constant.div_euclid(divisor);
                }
            }
        }
        rows.retain(|(coefficients, _)| !coefficients.is_empty());
        rows.sort_unstable();
        rows.dedup_by(|weaker, kept| weaker.0 == kept.0);
        let Some(column) = cheapest_column(&rows).filter(|_| rows.len() <= MOST_ROWS) else { return true };
        let (bounds, mut next): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| row.0[column] != 0);
        for lower in bounds.iter().filter(|row| row.0[column] > 0) {
            // A row that overflows is left out, which only weakens the system.
            next.extend(bounds.iter().filter(|row| row.0[column] < 0).filter_map(|upper| {
                let mix = |a: i64, b: i64| {
                    let sum = a.checked_mul(-upper.0[column])?.checked_add(b.checked_mul(lower.0[column])?);
                    sum.filter(|&sum| sum != i64::MIN)
                };
                let coefficients = lower.0.iter().zip(&upper.0).map(|(&a, &b)| mix(a, b)).collect::<Option<_>>()?;
                Some((coefficients, mix(lower.1, upper.1)?))
            }));
        }
        rows = next;
    }
}

/// The unknown to eliminate next: one for which that loses nothing over the integers, and makes the fewest rows.
fn cheapest_column(rows: &[Row]) -> Option<usize> {
    let cost = |column: usize| {
        let (mut counts, mut steepest) = ([0, 0], [0, 0]);
        for coefficient in rows.iter().map(|row| row.0[column]).filter(|&coefficient| coefficient != 0) {
            let side = usize::from(coefficient > 0);
            counts[side] += 1;
            steepest[side] = coefficient.abs().max(steepest[side]);
        }
        (counts != [0, 0]).then_some((steepest[0].min(steepest[1]).max(1), counts[0] * counts[1], column))
    };
    (0..rows.first()?.0.len()).filter_map(cost).min().map(|(.., column)| column)
}
