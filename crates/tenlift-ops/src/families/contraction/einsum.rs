//! Einstein summation, as diagonals, sums and contractions of two operands at a time.

use std::collections::BTreeMap;

use crate::prelude::*;

/// A letter's code, or for an axis under an ellipsis, its place counted back from -1.
type Label = i64;

/// A tensor with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub(crate) fn einsum(b: &Builder, call: &Call) -> Result<Value> {
    let (terms, output) = parse(b, call.string("equation"), &call.values("operands"))?;
    let terms: Vec<Term> = terms.into_iter().map(|term| diagonals(b, term)).collect::<Result<_>>()?;
    let (mut sizes, mut last_use) = (BTreeMap::new(), BTreeMap::new());
    for (position, term) in terms.iter().enumerate() {
        for (&label, size) in term.labels.iter().zip(b.shape(term.value)) {
            sizes.insert(label, b.broadcast_size(sizes.get(&label).unwrap_or(&Int::ONE), &size)?);
            last_use.insert(label, position);
        }
    }
    let (count, mut product) = (terms.len(), None::<Term>);
    for (position, term) in terms.into_iter().enumerate() {
        let needed = |label: &Label| output.contains(label) || last_use[label] > position;
        let earlier = product.as_ref().map_or(&[][..], |product| &product.labels);
        let value = expanded(b, term.value, &term.labels.iter().map(|label| sizes[label].clone()).collect::<Shape>())?;
        let term = keeping(b, Term { value, ..term }, |label| needed(label) || earlier.contains(label))?;
        product = Some(match &product {
            None => term,
            Some(left) => {
                let all = left.labels.iter().chain(term.labels.iter().filter(|label| !earlier.contains(label)));
                let labels = if position + 1 == count { output.clone() } else { all.copied().filter(needed).collect() };
                Term { value: b.contract(left.value, term.value, &left.labels, &term.labels, &labels)?, labels }
            }
        });
    }
    let Some(Term { value, labels }) = product else { bail!(Graph, "`operands` is empty") };
    let axes = output.iter().filter_map(|label| labels.iter().position(|each| each == label));
    permuted(b, value, &axes.collect::<Vec<_>>())
}

/// The labelled operands, and the labels of the result.
fn parse(b: &Builder, equation: &str, operands: &[Value]) -> Result<(Vec<Term>, Vec<Label>)> {
    let text: String = equation.split_whitespace().collect();
    let (inputs, output) = text.split_once("->").map_or((&*text, None), |(inputs, output)| (inputs, Some(output)));
    let (written, given) = (inputs.split(',').count(), operands.len());
    ensure!(written == given, Graph, "{equation:?} is for {written} operands, but {given} were given");
    let mut terms = Vec::new();
    for (subscripts, &value) in inputs.split(',').zip(operands) {
        let rank = b.rank(value);
        let labels = labels(subscripts, |letters| rank.saturating_sub(letters))?;
        ensure!(labels.len() == rank, Graph, "{subscripts:?} does not fit an operand of rank {rank}");
        terms.push(Term { value, labels });
    }
    let mut uses = BTreeMap::new();
    terms.iter().flat_map(|term| &term.labels).for_each(|&label| *uses.entry(label).or_insert(0) += 1);
    let Some(output) = output else {
        return Ok((terms, uses.keys().copied().filter(|label| *label < 0 || uses[label] == 1).collect()));
    };
    let result = labels(output, |_| uses.range(..0).count())?;
    let proper = result.iter().all(|label| uses.remove(label).is_some());
    ensure!(proper, Graph, "each letter of the result {output:?} must be in an operand, and be there once");
    Ok((terms, result))
}

/// The labels of `subscripts`. `hidden` gives the number of axes under an ellipsis from the number of letters.
fn labels(subscripts: &str, hidden: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, hidden, after) = match subscripts.split_once("...") {
        Some((before, after)) => (before, hidden(before.len() + after.len()), after),
        None => (subscripts, 0, ""),
    };
    let letters = before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(letters, Graph, "{subscripts:?} must be letters, with at most one `...`");
    Ok(before.bytes().map(Label::from).chain(-(hidden as Label)..0).chain(after.bytes().map(Label::from)).collect())
}

/// `term` with each label once.
fn diagonals(b: &Builder, Term { mut value, mut labels }: Term) -> Result<Term> {
    let repeat = |labels: &[Label]| {
        (0..labels.len()).find_map(|second| Some((labels[..second].iter().position(|&l| l == labels[second])?, second)))
    };
    while let Some((first, second)) = repeat(&labels) {
        let shape = b.shape(value);
        b.require_equal(&shape[first], &shape[second])?;
        value = b.diagonal(value, 0, first, second)?;
        let label = labels.remove(second);
        labels.remove(first);
        labels.push(label);
    }
    Ok(Term { value, labels })
}

/// `term`, summed over the labels that are not to be kept.
fn keeping(b: &Builder, term: Term, keep: impl Fn(&Label) -> bool) -> Result<Term> {
    let axes: Vec<usize> = (0..term.labels.len()).filter(|&axis| !keep(&term.labels[axis])).collect();
    if axes.is_empty() {
        return Ok(term);
    }
    let value = b.convert(b.sum(term.value, axes, false)?, b.dtype(term.value))?;
    Ok(Term { value, labels: term.labels.into_iter().filter(keep).collect() })
}
