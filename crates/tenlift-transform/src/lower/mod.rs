//! From an optimised graph to loops: each op's own lowering, in order, and copies around control flow.
//! A complex value is a real array with a last axis for its two parts.

mod small_loops;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::Computed;
use tenlift_core::{DType, Int, Result, Symbol, Tensor, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Check, Definition, Graph, Kind, Node, Substitution, Type, Value, varying_sizes};
use tenlift_loops::{Array, Binding, BufferId, Builder, Origin, Program, Step};

pub(crate) use self::small_loops::{carries_little, is_small_loop};

/// The loops of `graph`. `strides` has those of each input; where it has `None`, or ends, the input is row-major.
pub fn lower(graph: &Graph, strides: &[Option<Vec<Int>>]) -> Result<Program> {
    lower_in_place(graph, strides, &[])
}

/// As [`lower`], for calls in which each of these inputs is the same memory as an output. Both are given by position.
pub fn lower_in_place(graph: &Graph, strides: &[Option<Vec<Int>>], in_place: &[(usize, usize)]) -> Result<Program> {
    let builder = Builder::new(Program {
        name: graph.name().into(),
        functions: graph.host_functions(),
        hints: graph.sizes().hints.clone(),
        ..Program::default()
    });
    // An output whose shape is computed reaches the caller's memory only when all else is done.
    let is_computed = |output: usize| graph.type_of(graph.outputs()[output].value).shape.iter().any(Int::is_computed);
    let in_place: Vec<_> = in_place.iter().copied().filter(|pair| !is_computed(pair.1)).collect();
    let (mut inputs, unified) = (Vec::new(), crate::optimize::unified(graph.sizes()));
    for (position, input) in graph.inputs().iter().enumerate() {
        let (ty, is_updated) = (graph.type_of(input.value), in_place.iter().any(|pair| pair.0 == position));
        // It takes the sizes that stand for its own in the rest of the graph, or else the update would be a copy.
        let ty = if is_updated { unified.apply_to_type(ty) } else { ty.clone() };
        let array = builder.input(&input.name, ty.dtype.real(), &ty.as_pairs().shape);
        if let Some(Some(strides)) = strides.get(position) {
            ensure!(
                strides.len() == ty.rank(),
                Input,
                "input `{}` is {ty}, but has the strides {strides:?}",
                input.name
            );
            let strides = match ty.dtype.is_complex() {
                true => strides.iter().map(|stride| stride * 2).chain([Int::ONE]).collect(),
                false => strides.clone(),
            };
            builder.with_program(|program| program.tables.buffers[array.id()].strides = strides);
        }
        inputs.push(if is_updated { array.replaceable() } else { array });
    }
    let mut lowerer = Lowerer::new(&builder, graph.host_functions());
    let results = lowerer.graph(graph, &inputs)?;
    let (mut values, mut targets) = (Vec::new(), Vec::new());
    for (position, (output, array)) in graph.outputs().iter().zip(results).enumerate() {
        let here = || Origin { value: output.name.clone(), op: "return".into(), source: String::new() };
        builder.output(if let Some(&(input, _)) = in_place.iter().find(|pair| pair.1 == position) {
            let target = builder.buffer(&output.name, array.dtype(), &array.shape());
            builder.set_origin(here());
            builder.with_program(|program| program.in_place.push((inputs[input].id(), target.id())));
            values.push(array);
            targets.push(target);
            target
        } else if lowerer.written.remove(&array.id()) {
            array
        } else {
            builder.set_origin(here());
            builder.compute(&output.name, &array.shape(), |index| array.at(index))
        });
    }
    // Like a loop's state, inputs are replaced only once all is computed. Fusion then drops the copies that it can.
    lowerer.assign(&values, &targets);
    builder.finish()
}

struct Lowerer<'b> {
    builder: &'b Builder,
    functions: Vec<std::sync::Arc<str>>,
    /// By address, since each subgraph has its own value for a constant.
    constants: FxHashMap<(*const u8, Type), Array<'b>>,
    /// The buffers that the program writes, and that are not yet outputs.
    written: FxHashSet<BufferId>,
    /// The arrays that have no memory.
    uniform: FxHashSet<BufferId>,
}

impl<'b> Lowerer<'b> {
    fn new(builder: &'b Builder, functions: Vec<std::sync::Arc<str>>) -> Lowerer<'b> {
        let (constants, written, uniform) = Default::default();
        Lowerer { builder, functions, constants, written, uniform }
    }

    fn graph(&mut self, graph: &Graph, inputs: &[Array<'b>]) -> Result<Vec<Array<'b>>> {
        let mut arrays: SecondaryMap<Value, Option<Array<'b>>> = SecondaryMap::with_capacity(graph.values().len());
        graph.inputs().iter().zip(inputs).for_each(|(input, &array)| arrays[input.value] = Some(array));
        let checks = graph.checks_by_node();
        self.check(&checks[0], false);
        for (node, checks) in graph.nodes().iter().zip(&checks[1..]) {
            let operands = node.operands().into_iter().map(|operand| self.array(graph, &mut arrays, operand));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            if let Kind::Bind { symbols } = &node.kind {
                self.builder.set_origin(origin(graph, node));
                let (x, shape) = (operands[0], operands[0].shape());
                let strides = tenlift_core::int::row_major_strides(&shape);
                let at = |index: &Int| x.at(strides.iter().zip(&shape).map(|(stride, size)| index / stride % size));
                let sizes = self.builder.compute("sizes", &[symbols.len().into()], |it| at(&it[0]).cast(DType::I64));
                self.bind(symbols, Some(sizes), checks, origin(graph, node));
                continue;
            }
            let results = self.node(graph, node, &operands).map_err(|error| {
                let Origin { op, source, .. } = origin(graph, node);
                if source.is_empty() { error.context(op) } else { error.context(op).context(source) }
            })?;
            node.results.iter().zip(results).for_each(|(&result, array)| arrays[result] = Some(array));
            self.check(checks, !node.kind.binds().is_empty());
        }
        graph.outputs().iter().map(|output| self.array(graph, &mut arrays, output.value)).collect()
    }

    fn bind(&self, symbols: &[Symbol], from: Option<Array<'b>>, checks: &[&Check], origin: Origin) {
        let (checks, origin) = (checks.iter().copied().cloned().collect(), self.builder.set_origin(origin));
        self.builder.push(Step::Bind(Binding { symbols: symbols.to_vec(), from: from.map(Array::id), checks, origin }));
    }

    /// A step that tests `checks`. Even with none, one is `needed` after a branch or a loop that decided sizes: the
    /// runtime tests there that no later buffer has a negative size.
    fn check(&self, checks: &[&Check], needed: bool) {
        if needed || !checks.is_empty() {
            self.bind(&[], None, checks, Origin::default());
        }
    }

    /// Binds the `varying` symbols of `types` to the sizes that `values` have in their places.
    fn bind_varying(&self, varying: &[Symbol], types: &[Type], values: &[Array<'b>], origin: Origin) {
        let found: Vec<Type> = values.iter().map(|value| Type { dtype: value.dtype(), shape: value.shape() }).collect();
        let (builder, sizes) = (self.builder, varying_sizes(&found, types, varying));
        if !varying.is_empty() {
            let from = builder.buffer("sizes", DType::I64, &[varying.len().into()]);
            builder.opaque(&[from], &[], |_| {
                varying
                    .iter()
                    .enumerate()
                    .for_each(|(at, symbol)| from.store([at], sizes.apply(&symbol.clone().into())));
            });
            self.bind(varying, Some(from), &[], origin);
        }
    }

    /// As [`Lowerer::assign`], for the values that a loop carries, which may change their `varying` sizes. Those sizes
    /// cannot change while anything of the old sizes is needed, so the new values wait under other symbols.
    fn carry(&mut self, values: &[Array<'b>], carried: &[Array<'b>], varying: &[Symbol], origin: Origin) {
        if varying.is_empty() {
            return self.assign(values, carried);
        }
        let types: Vec<Type> = carried.iter().map(|it| Type { dtype: it.dtype(), shape: it.shape() }).collect();
        let next: Vec<Symbol> = varying.iter().map(|it| Symbol::computed(&format!("next {}", it.name()))).collect();
        let mut renamed = Substitution::default();
        varying.iter().zip(&next).for_each(|(old, new)| renamed.insert(old.clone(), new.clone().into()));
        let waiting: Vec<Type> = types.iter().map(|ty| renamed.apply_to_type(ty)).collect();
        self.bind_varying(&next, &waiting, values, origin.clone());
        let mut copies = values.to_vec();
        for (copy, ty) in copies.iter_mut().zip(&waiting).filter(|(value, ty)| value.shape() != ty.shape) {
            *copy = self.copy_of(*copy, &ty.shape);
            self.written.insert(copy.id());
        }
        self.bind_varying(varying, &types, &copies, origin);
        self.assign(&copies, carried);
    }

    fn array(
        &mut self,
        graph: &Graph,
        arrays: &mut SecondaryMap<Value, Option<Array<'b>>>,
        value: Value,
    ) -> Result<Array<'b>> {
        if let Some(array) = arrays[value] {
            return Ok(array);
        }
        let (builder, ty, name) = (self.builder, graph.type_of(value), name(graph, value));
        let element = match &graph.values()[value].definition {
            Definition::Scalar(scalar) if ty.dtype.is_complex() => {
                return Ok(builder.tensor(&name, Tensor::from_fn(ty.dtype, &[], |_| *scalar)?.as_pairs()));
            }
            Definition::Scalar(scalar) => builder.constant(*scalar),
            Definition::Size(size) => builder.index(size),
            Definition::Constant(tensor) => {
                match tensor.scalars().next().filter(|_| tensor.len() == 1 && !ty.dtype.is_complex()) {
                    Some(scalar) => builder.constant(scalar),
                    None => {
                        let known = self.constants.entry((tensor.bytes().as_ptr(), ty.clone()));
                        return Ok(*known.or_insert_with(|| builder.tensor(&name, tensor.as_pairs())));
                    }
                }
            }
            _ => bail!(Internal, "{value} is used before it is defined"),
        };
        let array = builder.uniform(&name, &ty.shape, element);
        self.uniform.insert(array.id());
        Ok(*arrays[value].insert(array))
    }

    fn node(&mut self, graph: &Graph, node: &Node, operands: &[Array<'b>]) -> Result<Vec<Array<'b>>> {
        let builder = self.builder;
        let here = || builder.set_origin(origin(graph, node));
        here();
        let declared = graph.result_types(node);
        let types: Vec<Type> = declared.iter().map(Type::as_pairs).collect();
        let fresh = || types.iter().map(|ty| builder.buffer("", ty.dtype, &ty.shape)).collect::<Vec<_>>();
        let results = match (&node.kind, graph.call(node)) {
            (_, Some(call)) => {
                let Some(lowering) = &call.definition().lowering else {
                    bail!(Unsupported, "`{}` has no lowering", call.name())
                };
                let call = call.with_operands(operands);
                let results = lowering.rule()(builder, &call, &declared)?;
                self.conform(results, &types, lowering.is_guarded())?
            }
            (Kind::Host { function }, _) => {
                let inputs: Vec<_> = operands.iter().map(|&operand| self.in_memory(operand)).collect();
                let (number, results) = (self.functions.partition_point(|other| other < function), fresh());
                builder.opaque(&results, &[], |_| builder.call(number as u32, &inputs, &results));
                results
            }
            (Kind::If { then, otherwise, varying }, _) => {
                let (condition, results) = (self.in_memory(operands[0]).id(), fresh());
                let mut branch = |branch: &Graph| {
                    let (steps, outcome) = builder.capture(|| {
                        self.graph(branch, &operands[1..]).map(|values| {
                            here();
                            self.bind_varying(varying, &types, &values, origin(graph, node));
                            self.assign(&values, &results);
                        })
                    });
                    outcome.map(|()| steps)
                };
                builder.push(Step::If { condition, then: branch(then)?, otherwise: branch(otherwise)? });
                results
            }
            (Kind::Scan(_), _) => {
                let length = match &graph.values()[node.operands()[0]].definition {
                    Definition::Size(size) => size.clone(),
                    Definition::Scalar(count) => count.to::<i64>().into(),
                    _ => bail!(Internal, "the node was not decomposed"),
                };
                self.small_loop(&node.kind, operands, &length)?
            }
            (Kind::Map { .. }, _) => self.small_loop(&node.kind, operands, &Int::ZERO)?,
            (Kind::While { body, .. }, _) if is_small_loop(&node.kind, &body.input_types()) => {
                self.small_loop(&node.kind, operands, &Int::ZERO)?
            }
            (Kind::While { condition, body, varying }, _) => {
                let carried: Vec<_> = fresh().into_iter().map(Array::replaceable).collect();
                let going = builder.buffer("going", DType::Bool, &[]);
                let inputs = [&carried, &operands[carried.len()..]].concat();
                let advance = |lowerer: &mut Self, values: &[Array<'b>]| {
                    here();
                    lowerer.carry(values, &carried, varying, origin(graph, node));
                    lowerer.graph(condition, &inputs).map(|truth| lowerer.assign(&truth, &[going]))
                };
                advance(self, &operands[..carried.len()])?;
                let (steps, outcome) =
                    builder.capture(|| self.graph(body, &inputs).and_then(|next| advance(self, &next)));
                outcome?;
                builder.push(Step::While { condition: going.id(), body: steps });
                carried
            }
            _ => bail!(Internal, "the node was not decomposed"),
        };
        builder.check()?;
        // A lowering may hand back an operand, which keeps its name and stays whatever it is.
        for (&value, array) in node.results.iter().zip(&results) {
            if !operands.iter().any(|operand| operand.id() == array.id()) && !self.is_constant(*array) {
                builder.with_program(|program| program.tables.buffers[array.id()].name = name(graph, value));
                self.written.insert(array.id());
            }
        }
        Ok(results)
    }

    /// Whether a lowering has just made `array` from a tensor of its own.
    fn is_constant(&self, array: Array<'b>) -> bool {
        self.builder.with_program(|program| {
            program.constants.iter().rev().take_while(|(id, _)| *id >= array.id()).any(|(id, _)| *id == array.id())
        })
    }

    /// Holds the results of a lowering to the types that the shape rule gave. An `f32` is rounded to a half. With `guard`,
    /// symbolic sizes that are spelt differently are not taken to be equal.
    fn conform(&self, results: Vec<Array<'b>>, types: &[Type], guard: bool) -> Result<Vec<Array<'b>>> {
        self.builder.check()?;
        ensure!(
            results.len() == types.len(),
            Graph,
            "the lowering gave {} results, not {}",
            results.len(),
            types.len()
        );
        let conform = |(array, ty): (Array<'b>, &Type)| {
            let found = Type { dtype: array.dtype(), shape: array.shape() };
            let differ = |(a, b): (&Int, &Int)| (a - b).as_constant().is_some_and(|difference| difference != 0);
            let fits = (found.dtype == ty.dtype || found.dtype == ty.dtype.computed_as())
                && found.rank() == ty.rank()
                && !found.shape.iter().zip(&ty.shape).any(differ);
            ensure!(fits, Graph, "the lowering gave {found}, not {ty}");
            Ok(if found == *ty {
                array
            } else {
                let checked = |index: &[Int], axis: usize| match &found.shape[axis] {
                    size if guard && *size != ty.shape[axis] => {
                        let message = "the lowering's result is smaller than the shape rule says";
                        self.builder.index(&index[axis]).checked_index(size, message)
                    }
                    _ => index[axis].clone(),
                };
                self.builder.compute("", &ty.shape, |index| {
                    array.at((0..index.len()).map(|axis| checked(index, axis))).cast(ty.dtype)
                })
            })
        };
        results.into_iter().zip(types).map(conform).collect()
    }

    fn in_memory(&self, array: Array<'b>) -> Array<'b> {
        if self.uniform.contains(&array.id()) { self.copy_of(array, &array.shape()) } else { array }
    }

    fn copy_of(&self, array: Array<'b>, shape: &[Int]) -> Array<'b> {
        self.builder.compute(&array.name(), shape, |index| array.at(index))
    }

    /// Copies each value to its target, as if all at once. The targets of an open loop are not yet in `written`, so one
    /// that is also a value is saved before any is overwritten.
    fn assign(&self, values: &[Array<'b>], targets: &[Array<'b>]) {
        let changed = values.iter().zip(targets).filter(|(value, target)| value.id() != target.id());
        let copies: Vec<_> = changed
            .map(|(&value, target)| {
                let direct = self.written.contains(&value.id()) && value.shape() == target.shape();
                Step::Copy {
                    from: if direct { value } else { self.copy_of(value, &target.shape()) }.id(),
                    to: target.id(),
                }
            })
            .collect();
        copies.into_iter().for_each(|copy| self.builder.push(copy));
    }
}

fn name(graph: &Graph, value: Value) -> String {
    graph.values()[value].name.as_deref().map_or_else(|| format!("v{}", value.as_u32()), Into::into)
}

fn origin(graph: &Graph, node: &Node) -> Origin {
    Origin {
        value: node.results.first().map(|&result| name(graph, result)).unwrap_or_default(),
        op: node.origin.within.as_deref().unwrap_or(graph.op_name(node)).into(),
        source: node.origin.source.as_deref().unwrap_or_default().into(),
    }
}
