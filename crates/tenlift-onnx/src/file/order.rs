//! Checks that every name is defined once, and puts nodes in an order in which they can be evaluated.
//!
//! The standard asks for sorted nodes, but tools that edit models often leave them otherwise.

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::limits::MAX_NESTING;
use tenlift_core::{Result, bail, ensure};

use super::proto::{Function, Graph, Node, ValueInfo};

/// Replaces the name of a result that nothing uses. An empty name would say that the model left the result out, which
/// changes what some ops do.
const UNUSED: &str = "\0";

/// Whether anything uses the result of this name.
pub fn is_used(name: &str) -> bool {
    !name.is_empty() && name != UNUSED
}

/// How errors and profiles refer to a node.
pub fn label(node: &Node) -> &str {
    let mut names = std::iter::once(&node.name).chain(&node.output);
    names.find(|name| is_used(name)).unwrap_or(&node.op_type)
}

/// Sorts the model's main graph and those inside it, and names the sizes that its inputs leave open.
pub fn sort_main(graph: &mut Graph) -> Result<()> {
    name_open_sizes(&mut graph.input);
    closed(sort_graph(graph, 0)?)
}

/// Names each input size that has neither a value nor a name after its input and axis. Sizes of one name must be
/// equal, so a new name avoids all others. A name with `|` is replaced too: the builder gives those to broadcast sizes.
fn name_open_sizes(inputs: &mut [ValueInfo]) {
    let (mut taken, mut open) = (FxHashSet::default(), Vec::new());
    for ValueInfo { name: input, value_type } in inputs {
        let shape = value_type.as_mut().and_then(|declared| declared.tensor_type.as_mut()?.shape.as_mut());
        for (axis, size) in shape.into_iter().flat_map(|shape| &mut shape.dim).enumerate() {
            match (size.dim_value, size.dim_param.as_deref()) {
                (Some(0..), _) => {}
                (_, None | Some("" | "?" | "-1" | "None")) => open.push((format!("{input}_{axis}"), false, size)),
                (_, Some(name)) if name.contains('|') => open.push((name.to_owned(), true, size)),
                (_, Some(name)) => drop(taken.insert(name.to_owned())),
            }
        }
    }
    let mut chosen = FxHashMap::default();
    for (stem, declared, size) in open {
        let mut name = stem.replace('|', "_");
        let name = chosen.entry((stem, declared)).or_insert_with(|| {
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            name
        });
        size.dim_param = Some(name.clone());
    }
}

/// Sorts the body of a model-local function.
pub fn sort_function(function: &mut Function) -> Result<()> {
    let Function { node, input, output, .. } = function;
    closed(sort(node, input.iter().map(String::as_str).collect(), output.iter().map(String::as_str), 0)?)
}

fn closed(free: Vec<String>) -> Result<()> {
    match free.first() {
        Some(name) => bail!(Parse, "`{name}` is used, but no input, initialiser or node defines it"),
        None => Ok(()),
    }
}

/// Returns the names that the graph takes from those around it.
fn sort_graph(graph: &mut Graph, depth: usize) -> Result<Vec<String>> {
    ensure!(depth <= MAX_NESTING, Limit, "subgraphs are nested more than {MAX_NESTING} deep");
    let Graph { node, initializer, sparse_initializer, input, output, .. } = graph;
    let mut given = FxHashSet::default();
    for input in input.iter() {
        ensure!(given.insert(input.name.as_str()), Parse, "two inputs are named `{}`", input.name);
    }
    let sparse = sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    given.extend(initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str()));
    sort(node, given, output.iter().map(|output| output.name.as_str()), depth)
}

/// Also drops the nodes that no output needs, and renames the results that nothing uses to [`UNUSED`].
fn sort<'a>(
    nodes: &mut Vec<Node>,
    given: FxHashSet<&str>,
    outputs: impl Iterator<Item = &'a str> + Clone,
    depth: usize,
) -> Result<Vec<String>> {
    let mut captured = vec![Vec::new(); nodes.len()];
    for (node, captured) in nodes.iter_mut().zip(&mut captured) {
        for subgraph in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
            captured.extend(sort_graph(subgraph, depth + 1)?);
        }
    }
    let mut producers = FxHashMap::default();
    producers.reserve(nodes.len());
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            let fresh = producers.insert(name.as_str(), position).is_none() && !given.contains(name.as_str());
            ensure!(fresh, Parse, "`{name}` is defined twice");
        }
    }
    let mut free = Vec::new();
    let mut producer = |name: &str| {
        let found = producers.get(name).copied();
        if found.is_none() && !given.contains(name) {
            free.push(name.to_owned());
        }
        found
    };
    let roots: Vec<usize> = outputs.clone().filter_map(&mut producer).collect();
    let operands = nodes.iter().zip(&captured).map(|(node, captured)| {
        node.input.iter().chain(captured).filter(|name| !name.is_empty()).filter_map(|name| producer(name)).collect()
    });
    let order = needed_in_order(&operands.collect::<Vec<_>>(), roots).map_err(|position| {
        tenlift_core::error!(Parse, "the graph has a cycle through node `{}`", label(&nodes[position]))
    })?;
    let mut used: FxHashSet<&str> = outputs.chain([""]).collect();
    used.extend(
        order.iter().flat_map(|&position| nodes[position].input.iter().chain(&captured[position])).map(String::as_str),
    );
    let results = order.iter().flat_map(|&position| (0..nodes[position].output.len()).map(move |at| (position, at)));
    let unused: Vec<_> =
        results.filter(|&(position, at)| !used.contains(nodes[position].output[at].as_str())).collect();
    for (position, at) in unused {
        nodes[position].output[at] = UNUSED.into();
    }
    let mut unsorted: Vec<_> = std::mem::take(nodes).into_iter().map(Some).collect();
    nodes.extend(order.into_iter().filter_map(|position| unsorted[position].take()));
    Ok(free)
}

/// What `roots` need, each after its operands and otherwise in the file's order; or a member of a cycle.
pub fn needed_in_order(operands: &[Vec<usize>], mut roots: Vec<usize>) -> Result<Vec<usize>, usize> {
    let mut needed = vec![false; operands.len()];
    while let Some(position) = roots.pop() {
        if !std::mem::replace(&mut needed[position], true) {
            roots.extend(&operands[position]);
        }
    }
    let (mut entered, mut placed) = (vec![false; operands.len()], vec![false; operands.len()]);
    let (mut order, mut path) = (Vec::new(), Vec::new());
    for start in (0..operands.len()).filter(|&position| needed[position]) {
        if !std::mem::replace(&mut entered[start], true) {
            path.push((start, operands[start].iter()));
        }
        while let Some((position, rest)) = path.last_mut() {
            match rest.next() {
                Some(&operand) if placed[operand] => {}
                Some(&operand) if entered[operand] => return Err(operand),
                Some(&operand) => {
                    entered[operand] = true;
                    path.push((operand, operands[operand].iter()));
                }
                None => {
                    placed[*position] = true;
                    order.push(*position);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
