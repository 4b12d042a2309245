//! The ops that a graph may use. Users extend a copy of the built-in registry, so ids keep their meaning.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use tenlift_core::{Error, Result, ensure, error};

use crate::internal::*;
use crate::{Lowering, OpDef};

/// An op in a [`Registry`]. Ops are numbered from zero in the order in which they were added.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpId(u32);
entity_impl!(OpId, "op");

impl OpId {
    /// The op that was added after `position` others.
    pub const fn at(position: u32) -> OpId {
        OpId(position)
    }
}

/// Words to which the text format gives a meaning where an op's name could stand.
const KEYWORDS: [&str; 9] = ["if", "while", "host", "map", "custom_jvp", "custom_vjp", "adjoint", "constant", "return"];

/// The built-in ops, and any that were added to them.
#[derive(Clone)]
pub struct Registry {
    ops: PrimaryMap<OpId, Arc<OpDef>>,
    /// Present and former names. The built-in registry is never freed, and leak checkers lose track of a hash table.
    names: BTreeMap<String, OpId>,
}

impl Registry {
    /// Adds an op.
    pub fn register(&mut self, op: OpDef) -> Result<()> {
        op.lowering.iter().try_for_each(|lowering| check_guarded(&op.name, lowering))?;
        // SAFETY: a guarded lowering needs nothing of the other rules.
        unsafe { self.register_unchecked(op) }
    }

    /// Gives an op a lowering, in place of the one it has. It is then never decomposed in order to be compiled.
    pub fn set_lowering(&mut self, name: &str, lowering: Lowering) -> Result<()> {
        let id = self.lookup(name)?;
        check_guarded(name, &lowering)?;
        Arc::make_mut(&mut self.ops[id]).lowering = Some(lowering);
        Ok(())
    }

    /// The op of this present or former name. The error suggests a name.
    pub fn get(&self, name: &str) -> Result<&OpDef> {
        Ok(&self.ops[self.lookup(name)?])
    }

    /// Every op, in the order in which they were added.
    pub fn ops(&self) -> impl ExactSizeIterator<Item = &OpDef> {
        self.ops.values().map(|op| &**op)
    }
}

/// A registry's ops by id, and the making of the built-in one.
#[easy_ext::ext(OpIds)]
impl Registry {
    /// A registry with no ops. The built-in ones must be added first, since their ids are constants.
    pub fn empty() -> Registry {
        Registry { ops: PrimaryMap::new(), names: BTreeMap::new() }
    }

    /// Adds an op whose lowering may trust its other rules.
    ///
    /// # Safety
    ///
    /// The lowering must stay within its buffers for every call that the op's parameters and shape rule accept.
    pub unsafe fn register_unchecked(&mut self, op: OpDef) -> Result<()> {
        let name = &op.name;
        for name in op.former_names.iter().chain([name]) {
            ensure!(!name.is_empty() && !KEYWORDS.contains(&name.as_str()), Graph, "an op cannot be named `{name}`");
            ensure!(!self.names.contains_key(name), Graph, "there is already an op named `{name}`");
        }
        ensure!(
            op.shape.is_some() || op.decomposition.is_some(),
            Graph,
            "`{name}` needs a shape rule or a decomposition"
        );
        for (position, param) in op.params.iter().enumerate() {
            let repeated = op.params[..position].iter().any(|other| other.name == param.name);
            ensure!(!repeated, Graph, "`{name}` has two parameters named `{}`", param.name);
        }
        let id = self.ops.next_key();
        self.names.extend(op.former_names.iter().chain([name]).map(|name| (name.clone(), id)));
        self.ops.push(Arc::new(op));
        Ok(())
    }

    /// The id of the op of this present or former name. The error suggests a name.
    pub fn lookup(&self, name: &str) -> Result<OpId> {
        self.names.get(name).copied().ok_or_else(|| {
            let near = self.ops.values().map(|op| (edit_distance(name, &op.name), &op.name)).min();
            match near.filter(|(distance, _)| *distance <= 2 && *distance < name.len()) {
                Some((_, near)) => error!(Graph, "unknown op `{name}`: did you mean `{near}`?"),
                None => error!(Graph, "unknown op `{name}`"),
            }
        })
    }

    /// The error for decompositions that do not end, given the ops that were being decomposed, outermost first.
    pub fn endless(&self, stack: &[OpId]) -> Error {
        let names = |ops: &[OpId]| ops.iter().map(|&op| self[op].name.as_str()).collect::<Vec<_>>().join(" -> ");
        let cycle = (0..stack.len()).find_map(|end| Some(stack[..end].iter().position(|&op| op == stack[end])?..=end));
        match cycle {
            Some(cycle) => error!(Graph, "the decompositions form a cycle: {}", names(&stack[cycle])),
            None => error!(Limit, "decompositions are nested more than {} deep: {}", stack.len(), names(stack)),
        }
    }
}

impl Index<OpId> for Registry {
    type Output = Arc<OpDef>;
    fn index(&self, id: OpId) -> &Arc<OpDef> {
        &self.ops[id]
    }
}

fn check_guarded(name: &str, lowering: &Lowering) -> Result<()> {
    ensure!(
        lowering.is_guarded(),
        Graph,
        "`{name}` cannot take the lowering of a built-in op: decompose it into that op"
    );
    Ok(())
}

fn edit_distance(a: &str, b: &str) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    for (position, x) in a.bytes().enumerate().take(64) {
        let mut diagonal = std::mem::replace(&mut row[0], position + 1);
        for (column, y) in b.bytes().enumerate() {
            let best = (diagonal + usize::from(x != y)).min(row[column] + 1).min(row[column + 1] + 1);
            diagonal = std::mem::replace(&mut row[column + 1], best);
        }
    }
    row[b.len()]
}
