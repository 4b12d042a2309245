//! Copying statements out of the program into a kernel with tables of its own. Everything is numbered in order of
//! appearance, so repeated layers come out equal, and are scheduled and compiled once.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Var};
use tenlift_loops::indices::simplify;
use tenlift_loops::{BufferId, Expr, ExprId, FaultId, Kernel, OriginId, Program, Stmt};

use super::emit::Draft;
use crate::module::{Contraction, Findings};
use crate::{KernelInfo, Launch};

/// All of a kernel but its names.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    buffers: Vec<(DType, Vec<Int>, Vec<Int>)>,
    parameters: Vec<BufferId>,
    exprs: Vec<Expr>,
    body: Vec<Stmt>,
    findings: Findings,
}

/// The distinct kernels so far.
#[derive(Default)]
pub(super) struct Kernels {
    kernels: Vec<KernelInfo>,
    numbers: FxHashMap<Key, usize>,
}

impl Kernels {
    /// A launch that runs `draft`.
    pub fn launch(&mut self, program: &Program, Draft { mut body, outputs, findings, origins }: Draft) -> Launch {
        let source = &program.tables;
        let mut kernel = Kernel::default();
        let reachable = source.reachable(Stmt::walk(&body).flat_map(Stmt::exprs));
        let (mut vars, mut locals, mut read) = (FxHashMap::<Var, Var>::default(), Vec::new(), Vec::new());
        for stmt in Stmt::walk(&body) {
            match stmt {
                Stmt::For(each) => drop(vars.insert(each.var, kernel.tables.var(source.var_name(each.var)))),
                Stmt::Declare(local) => locals.push(*local),
                Stmt::Call { inputs, .. } => read.extend(inputs),
                _ => {}
            }
        }
        read.extend(reachable.iter().filter_map(|&id| if let Expr::Load(b, _) = source[id] { Some(b) } else { None }));
        let mut buffers = FxHashMap::<BufferId, BufferId>::default();
        for &buffer in outputs.iter().chain(&locals) {
            buffers.insert(buffer, kernel.tables.buffers.push(source[buffer].clone()));
        }
        read.retain(|&buffer| {
            !buffers.contains_key(&buffer)
                && buffers.insert(buffer, kernel.tables.buffers.push(source[buffer].clone())).is_none()
        });

        let mut exprs = FxHashMap::<ExprId, ExprId>::default();
        let index = |index: &Int, exprs: &FxHashMap<ExprId, ExprId>| {
            index.substitute(&mut |atom| match atom {
                Atom::Var(var) => Some(vars[var].into()),
                Atom::Data(number) => Some(exprs[&ExprId::from_u32(*number)].as_index()),
                _ => None,
            })
        };
        let (mut faults, mut key_exprs) = (Vec::new(), Vec::new());
        for id in reachable {
            let mut expr = source[id].map(|operand| exprs[&operand], |int| index(int, &exprs));
            match &mut expr {
                Expr::Load(buffer, _) => *buffer = buffers[buffer],
                Expr::Checked(.., fault) | Expr::NonZero(_, fault) => {
                    faults.push(*fault);
                    *fault = FaultId::new(faults.len() - 1);
                }
                _ => {}
            }
            key_exprs.push(expr.clone());
            exprs.insert(id, kernel.tables.intern(expr));
        }
        Stmt::walk_mut(&mut body, &mut |stmt| {
            stmt.map_own(|id| exprs[&id], |int| index(int, &exprs));
            match stmt {
                Stmt::For(each) => each.var = vars[&each.var],
                Stmt::Declare(buffer) | Stmt::Store { buffer, .. } | Stmt::Prefetch(buffer, _) => {
                    *buffer = buffers[buffer]
                }
                Stmt::Call { inputs, outputs, .. } => inputs.iter_mut().chain(outputs).for_each(|b| *b = buffers[b]),
                Stmt::If { .. } => {}
            }
        });
        kernel.parameters = read.iter().chain(&outputs).map(|buffer| buffers[buffer]).collect();
        let renamed = |it: &Contraction| Contraction { total: buffers[&it.total], result: buffers[&it.result], ..*it };
        let findings = Findings { contractions: findings.contractions.iter().map(renamed).collect(), ..findings };

        let key = Key {
            buffers: kernel.tables.buffers.values().map(|b| (b.dtype, b.shape.clone(), b.strides.clone())).collect(),
            parameters: kernel.parameters.clone(),
            exprs: key_exprs,
            body: body.clone(),
            findings: findings.clone(),
        };
        let number = *self.numbers.entry(key).or_insert_with(|| {
            kernel.name = name(program, &origins, self.kernels.len());
            kernel.body = body;
            simplify(&mut kernel.tables, &mut kernel.body, &mut Default::default());
            kernel.settle_names(&Default::default());
            let operations = crate::auto::operations(&kernel.tables, &kernel.body);
            self.kernels.push(KernelInfo { kernel, primitives: Vec::new(), operations, findings });
            self.kernels.len() - 1
        });
        Launch { kernel: number, read_count: read.len(), buffers: [read, outputs].concat(), faults, origins }
    }

    pub fn finish(self) -> Vec<KernelInfo> {
        self.kernels
    }
}

/// A name made of the kernel's number and its first few distinct ops.
fn name(program: &Program, origins: &[OriginId], number: usize) -> String {
    let mut ops: Vec<&str> = Vec::new();
    for origin in origins {
        let op = program.origins.get(*origin).map_or("", |origin| &origin.op);
        if !op.is_empty() && !ops.contains(&op) && ops.len() < 4 {
            ops.push(op);
        }
    }
    let name =
        std::iter::once(format!("k{number}")).chain(ops.into_iter().map(str::to_owned)).collect::<Vec<_>>().join("_");
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
