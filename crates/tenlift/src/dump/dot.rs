//! A Graphviz drawing of the ops, with each launch as a cluster. An op that is recomputed stands in several.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tenlift_loops::{BufferId, OriginId, Program, Step};
use tenlift_schedule::Module;

/// What is drawn as a node. A buffer is an input, a constant, an output, or a value that control flow carries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Item {
    Op(OriginId),
    Buffer(BufferId),
}

/// What each item reads. It is taken from the loops, before fusion takes them apart.
pub(crate) struct Dataflow {
    reads: BTreeMap<Item, BTreeSet<Item>>,
    labels: HashMap<Item, String>,
    /// The item of each origin. The nodes that one op decomposed into share one.
    ops: Vec<Item>,
}

fn quote(text: &str) -> String {
    let plain = text.replace(|c: char| c.is_control() && c != '\n', " ");
    format!("\"{}\"", plain.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n"))
}

impl Dataflow {
    pub fn new(program: &Program) -> Dataflow {
        let tables = &program.tables;
        let mut first = HashMap::new();
        let ops = program.origins.iter().map(|(id, origin)| match origin.source.is_empty() {
            true => Item::Op(id),
            false => *first.entry((&origin.op, &origin.source)).or_insert(Item::Op(id)),
        });
        let mut flow = Dataflow { reads: BTreeMap::new(), labels: HashMap::new(), ops: ops.collect() };
        let op = |origin: OriginId| flow.ops[origin.as_u32() as usize];
        let mut writers = HashMap::new();
        let describe = |id: BufferId| format!("%{}: {}{:?}", tables[id].name, tables[id].dtype, tables[id].shape);
        for stage in Step::work(&program.body) {
            writers.extend(stage.outputs().iter().map(|&output| (output, op(stage.origin))));
            let result = stage.outputs().first().map(|&output| describe(output)).unwrap_or_default();
            flow.labels.insert(op(stage.origin), format!("{}\n{result}", program.origins[stage.origin].op));
        }
        let mut given: HashSet<_> = program.constants.iter().map(|(id, _)| *id).collect();
        given.extend(&program.inputs);
        given.extend(
            Step::walk(&program.body).filter_map(|it| if let Step::Copy { to, .. } = it { Some(to) } else { None }),
        );
        flow.labels.extend(given.iter().chain(&program.outputs).map(|&id| (Item::Buffer(id), describe(id))));

        let mut link = |reader: Item, buffer: BufferId| {
            let writer = writers.get(&buffer).copied().or(given.contains(&buffer).then_some(Item::Buffer(buffer)));
            flow.reads.entry(reader).or_default().extend(writer.filter(|&writer| writer != reader));
        };
        for step in Step::walk(&program.body) {
            match step {
                Step::Run(stage) => {
                    let loaded = tables.reachable(stage.exprs()).into_iter().filter_map(|id| tables[id].loaded());
                    loaded.for_each(|buffer| link(op(stage.origin), buffer));
                }
                &Step::Copy { from, to } => link(Item::Buffer(to), from),
                Step::If { .. } | Step::While { .. } | Step::Bind(_) => {}
            }
        }
        program.outputs.iter().for_each(|&output| link(Item::Buffer(output), output));
        flow
    }

    pub fn draw(&self, module: &Module) -> String {
        let mut text = format!("digraph {} {{\n", quote(&module.name));
        text += "  graph [fontname=\"sans-serif\", style=\"rounded,filled\", fillcolor=\"#eef3fb\", labeljust=l];\n";
        text +=
            "  node [fontname=\"sans-serif\", fontsize=10, shape=box, style=\"rounded,filled\", fillcolor=white];\n";
        let name = |item: Item, cluster: Option<usize>| match (item, cluster) {
            (Item::Op(origin), Some(cluster)) => format!("{origin}_{cluster}"),
            (Item::Op(origin), None) => origin.to_string(),
            (Item::Buffer(buffer), _) => buffer.to_string(),
        };
        let label = |item: Item| quote(self.labels.get(&item).map_or("", String::as_str));

        // Each node, in the order in which it is drawn, and the last cluster that holds each op.
        let (mut nodes, mut homes) = (Vec::new(), HashMap::new());
        let launches = module.init.iter().map(|it| (it, " (init)")).chain(Step::work(&module.body).map(|it| (it, "")));
        for (cluster, (launch, note)) in launches.enumerate() {
            let title = format!("{}{note}", module.kernels[launch.kernel].kernel.name);
            text += &format!("  subgraph cluster_{cluster} {{\n    label={};\n", quote(&title));
            let items = launch.origins.iter().filter_map(|origin| self.ops.get(origin.as_u32() as usize).copied());
            for item in items.collect::<BTreeSet<_>>() {
                text += &format!("    {} [label={}];\n", name(item, Some(cluster)), label(item));
                homes.insert(item, cluster);
                nodes.push((item, Some(cluster)));
            }
            text += "  }\n";
        }
        nodes.extend(module.inputs.iter().chain(&module.outputs).map(|&buffer| (Item::Buffer(buffer), None)));
        let mut drawn: HashSet<_> = nodes.iter().copied().collect();
        let mut next = 0;
        while let Some(&(item, cluster)) = nodes.get(next) {
            next += 1;
            if cluster.is_none() {
                text += &format!("  {} [label={}, shape=ellipse];\n", name(item, None), label(item));
            }
            for &read in self.reads.get(&item).into_iter().flatten() {
                let home = if drawn.contains(&(read, cluster)) { cluster } else { homes.get(&read).copied() };
                nodes.extend(drawn.insert((read, home)).then_some((read, home)));
                text += &format!("  {} -> {};\n", name(read, home), name(item, cluster));
            }
        }
        text + "}\n"
    }
}
