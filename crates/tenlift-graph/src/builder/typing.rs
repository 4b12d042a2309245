//! The types of the nodes that are not an op's.

use std::sync::Arc;

use tenlift_core::{DType, Int, IntParts, Result, Symbol, bail, ensure};

use super::Builder;
use crate::{Check, Graph, Kind, Mode, Relation, Scan, Substitution, Type};

impl Builder {
    /// `declared` gives the result types of a host call or an `if`, and `length` the first operand if it is a size.
    pub(super) fn node_types(
        &self,
        kind: &mut Kind,
        operands: &[Type],
        declared: &[Type],
        length: Option<Int>,
    ) -> Result<Vec<Type>> {
        let truth = [Type::scalar(DType::Bool)];
        Ok(match kind {
            Kind::Op(op) => bail!(Internal, "`{}` must be applied as an op", self.registry[*op].name),
            Kind::Bind { .. } => bail!(Internal, "sizes must be read with `sizes_from`"),
            Kind::Host { .. } => {
                let is_real = operands.iter().chain(declared).all(|ty| !ty.dtype.is_complex());
                ensure!(is_real, Unsupported, "a host function cannot take or give complex numbers: pass their parts");
                declared.to_vec()
            }
            Kind::If { then, otherwise, varying } => {
                let (condition, rest) = operands.split_at(operands.len().min(1));
                self.agree("if: the condition", condition, &truth)?;
                self.agree("if: the first branch's inputs", &then.input_types(), rest)?;
                self.agree("if: the second branch's inputs", &otherwise.input_types(), rest)?;
                check_varying(varying, declared)?;
                self.gives("if: the first branch's results", then, declared, varying)?;
                self.gives("if: the second branch's results", otherwise, declared, varying)?;
                declared.to_vec()
            }
            Kind::While { condition, body, varying } => {
                let count = body.outputs.len().min(operands.len());
                let mut carried = if varying.is_empty() { operands.to_vec() } else { body.input_types() };
                carried.truncate(count);
                check_varying(varying, &carried)?;
                self.agree("while: the first values", &operands[..count], &with_sizes_of(operands, &carried, varying))?;
                let operands = &[&carried, &operands[count..]].concat();
                self.agree("while: the condition's inputs", &condition.input_types(), operands)?;
                self.agree("while: the condition", &condition.output_types(), &truth)?;
                self.agree("while: the body's inputs", &body.input_types(), operands)?;
                self.gives("while: the body's results", body, &carried, varying)?;
                carried
            }
            Kind::Scan(scan) => self.scan_types(scan, operands, length)?,
            Kind::Map { body, batched } => {
                let first = operands.iter().zip(&*batched).find(|(_, batched)| **batched);
                let size = first.and_then(|(ty, _)| ty.shape.first()).filter(|_| batched.len() == body.inputs.len());
                let Some(size) = size else { bail!(Graph, "map: each input needs a flag, and one an axis to map") };
                let lift = |ty: Type| Type::new(ty.dtype, [size].into_iter().chain(&ty.shape));
                let inputs = body.input_types().into_iter().zip(&*batched);
                let inputs: Vec<Type> = inputs.map(|(ty, &batched)| if batched { lift(ty) } else { ty }).collect();
                self.agree("map: the operands", operands, &inputs)?;
                outer_types(body)?.into_iter().map(lift).collect()
            }
            Kind::Custom { body, rule, mode, explicit } => {
                let (results, explicit) = (outer_types(body)?, &operands[..operands.len().min(*explicit)]);
                let (from, to) = if *mode == Mode::Forward { (explicit, &*results) } else { (&*results, explicit) };
                self.agree("the inputs of a function with a custom derivative", &body.input_types(), operands)?;
                self.agree("a custom derivative's inputs", &rule.input_types(), &[operands, &results, from].concat())?;
                self.gives("a custom derivative's results", rule, to, &[])?;
                results
            }
            Kind::Adjoint { body } => {
                let (mut fixed, linear) = (body.input_types(), body.output_types());
                let results = fixed.split_off(operands.len().saturating_sub(linear.len()).min(fixed.len()));
                self.agree("adjoint: the operands", operands, &[fixed, linear].concat())?;
                results
            }
        })
    }

    fn scan_types(&self, scan: &mut Scan, operands: &[Type], length: Option<Int>) -> Result<Vec<Type>> {
        let (mut inputs, outputs) = (scan.body.input_types(), scan.body.output_types());
        let (carried, given) = (scan.carried, outputs.len());
        ensure!(carried <= given, Graph, "scan: {carried} values are carried, but the body gives {given}");
        ensure!(carried + scan.scanned <= inputs.len(), Graph, "scan: the body has too few parameters");
        let (count, operands) = operands.split_at(operands.len().min(1));
        self.agree("scan: the count", count, &[Type::scalar(DType::I64)])?;
        ensure!(
            length.is_some() || !scan.has_stacks(),
            Graph,
            "scan: with tensors to slice or stack, the count must be a size"
        );
        let stacked = |ty: &Type| Type::new(ty.dtype, length.iter().chain(&ty.shape));
        inputs[carried..][..scan.scanned].iter_mut().for_each(|ty| *ty = stacked(ty));
        self.agree("scan: the operands", operands, &inputs)?;
        let (state, slices) = (&operands[..carried], &outputs[carried..]);
        ensure!(
            are_outer(&scan.body, slices),
            Unsupported,
            "scan: a slice has a size that its round computes from data"
        );
        self.gives("scan: the body's results", &mut scan.body, &[state, slices].concat(), &[])?;
        Ok(state.iter().cloned().chain(slices.iter().map(stacked)).collect())
    }

    fn agree(&self, what: &str, found: &[Type], wanted: &[Type]) -> Result<()> {
        let same = |(a, b): (&Type, &Type)| a.dtype == b.dtype && self.require_same_shape(&a.shape, &b.shape).is_ok();
        let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        let agree = found.len() == wanted.len() && found.iter().zip(wanted).all(same);
        ensure!(agree, Graph, "{what} must be ({}), not ({})", list(wanted), list(found));
        Ok(())
    }

    /// As [`Builder::agree`], for the results of `graph`. What that needs of computed sizes is checked inside it.
    fn gives(&self, what: &str, graph: &mut Arc<Graph>, wanted: &[Type], varying: &[Symbol]) -> Result<()> {
        let mut found = graph.output_types();
        let wanted = with_sizes_of(&found, wanted, varying);
        for (found, wanted) in found.iter_mut().zip(&wanted).filter(|(found, wanted)| found.rank() == wanted.rank()) {
            for (size, wanted) in found.shape.iter_mut().zip(&wanted.shape).filter(|(size, wanted)| size != wanted) {
                let check =
                    Check { relation: Relation::Equal, left: size.clone(), right: wanted.clone(), reason: what.into() };
                if check.is_computed() {
                    let sides = [[&check.left, &check.right], [&check.right, &check.left]];
                    let is_same = |it: &Check| it.relation == Relation::Equal && sides.contains(&[&it.left, &it.right]);
                    if !graph.sizes.local_checks.iter().any(is_same) {
                        Arc::make_mut(graph).sizes.local_checks.push(check);
                    }
                    *size = wanted.clone();
                }
            }
        }
        self.agree(what, &found, &wanted)
    }
}

/// What each of the `varying` symbols in the types `general` is in the types `particular`.
pub fn varying_sizes(particular: &[Type], general: &[Type], varying: &[Symbol]) -> Substitution {
    let mut sizes = Substitution::default();
    for (particular, general) in particular.iter().zip(general).rev() {
        // From the last axis, since `vmap` may have put one in front.
        for (size, name) in particular.shape.iter().rev().zip(general.shape.iter().rev()) {
            if let Some(symbol) = name.as_symbol().filter(|symbol| varying.contains(symbol)) {
                sizes.insert(symbol.clone(), size.clone());
            }
        }
    }
    sizes
}

/// The types `general`, with the sizes that `particular` has in place of the `varying` symbols.
fn with_sizes_of(particular: &[Type], general: &[Type], varying: &[Symbol]) -> Vec<Type> {
    let sizes = varying_sizes(particular, general, varying);
    general.iter().map(|ty| sizes.apply_to_type(ty)).collect()
}

/// Refuses a varying symbol that is not the whole size of an axis.
fn check_varying(varying: &[Symbol], types: &[Type]) -> Result<()> {
    let is_whole = |symbol| types.iter().flat_map(|ty| &ty.shape).any(|size| size.as_symbol() == Some(symbol));
    match varying.iter().find(|&symbol| !is_whole(symbol)) {
        Some(symbol) => bail!(Graph, "no axis has just the size {symbol}, so nothing gives it a value"),
        None => Ok(()),
    }
}

/// The output types of `body`, which must not use a size that is known only inside it.
fn outer_types(body: &Graph) -> Result<Vec<Type>> {
    let types = body.output_types();
    let reason = "a function with a custom derivative cannot give a size that it computes from data";
    ensure!(are_outer(body, &types), Unsupported, "{reason}");
    Ok(types)
}

/// Whether `types` use no size that is known only inside `body`.
fn are_outer(body: &Graph, types: &[Type]) -> bool {
    let is_inner = |symbol: &Symbol| body.nodes.iter().any(|node| node.kind.binds().contains(symbol));
    !types.iter().flat_map(|ty| &ty.shape).flat_map(Int::symbols).any(|symbol| is_inner(&symbol))
}
