//! Ensembles of decision trees, as tables and a loop of gathers: each round takes every item one step down every tree.
//!
//! Every test is rewritten as `x <= threshold`, which fails for NaN. One that must pass for NaN reads `-x` instead, and
//! an equality becomes two tests.

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Int, Result, Tensor, bail, ensure, error};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{numbers, required_numbers, rows, vector};
use crate::file::order::needed_in_order;
use crate::import::Node;
use crate::import::node::unknown_value;

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Sum,
    Mean,
    Min,
    Max,
}

/// In the order in which `TreeEnsemble` numbers them.
const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];

/// A place in a tree. A leaf leads to itself.
#[derive(Clone, Default)]
struct Place {
    feature: i64,
    is_negated: bool,
    threshold: f64,
    /// Where an item goes if it fails the test, and if it passes.
    next: [usize; 2],
    is_branch: bool,
    /// The targets that a leaf adds to, and what it adds.
    weights: Vec<(i64, f64)>,
}

pub struct Forest {
    /// What items are compared in.
    dtype: DType,
    places: Vec<Place>,
    roots: Vec<usize>,
}

/// The attribute `name`, which must have `count` entries.
fn column<T: tenlift_core::Element>(n: &Node, name: &str, count: usize) -> Result<Vec<T>> {
    let entries = numbers(n, &[name, &format!("{name}_as_tensor")])?.map_or_else(Vec::new, |it| it.to_vec());
    ensure!(entries.len() == count, Graph, "`{name}` has {} entries, not {count}", entries.len());
    Ok(entries)
}

/// Whether each branch takes NaN to pass its test.
fn passing_nans(n: &Node, count: usize) -> Result<Vec<bool>> {
    const NAME: &str = "nodes_missing_value_tracks_true";
    if numbers(n, &[NAME])?.is_some() { column(n, NAME, count) } else { Ok(vec![false; count]) }
}

impl Forest {
    fn new(n: &Node, count: usize) -> Result<Forest> {
        let dtype = if matches!(n.dtype(n.input(0)?), DType::F32 | DType::F16) { DType::F32 } else { DType::F64 };
        let places = (0..count).map(|at| Place { next: [at; 2], ..Place::default() }).collect();
        Ok(Forest { dtype, places, roots: Vec::new() })
    }

    /// The older form, which lists leaves among the nodes. The attributes of their weights start with `prefix`.
    pub fn from_lists(n: &Node, prefix: &str) -> Result<Forest> {
        let modes = n.strings("nodes_modes")?.unwrap_or_default();
        let (count, list) = (modes.len(), |name: &str| column::<i64>(n, &format!("nodes_{name}"), modes.len()));
        let (trees, ids, features) = (list("treeids")?, list("nodeids")?, list("featureids")?);
        let (next, values, nans) =
            ([list("falsenodeids")?, list("truenodeids")?], column(n, "nodes_values", count)?, passing_nans(n, count)?);
        let positions: FxHashMap<(i64, i64), usize> = (0..count).map(|at| ((trees[at], ids[at]), at)).collect();
        let find =
            |tree, id| positions.get(&(tree, id)).copied().ok_or_else(|| error!(Graph, "tree {tree} has no node {id}"));
        let (mut forest, mut is_root) = (Forest::new(n, count)?, vec![true; count]);
        for at in (0..count).filter(|&at| modes[at] != "LEAF") {
            let next = [find(trees[at], next[0][at])?, find(trees[at], next[1][at])?];
            next.into_iter().for_each(|child| is_root[child] = false);
            forest.branch(at, features[at], modes[at], &values[at..=at], nans[at], next)?;
        }
        forest.roots = (0..count).filter(|&at| is_root[at]).collect();
        let wanted = trees.iter().collect::<rustc_hash::FxHashSet<_>>().len();
        ensure!(forest.roots.len() == wanted, Graph, "{wanted} trees have {} roots", forest.roots.len());

        let targets = required_numbers(n, &[&format!("{prefix}_ids")])?.to_vec::<i64>();
        let list = |name: &str| column::<i64>(n, &format!("{prefix}_{name}"), targets.len());
        let (trees, ids, weights) =
            (list("treeids")?, list("nodeids")?, column(n, &format!("{prefix}_weights"), targets.len())?);
        for at in 0..targets.len() {
            forest.places[find(trees[at], ids[at])?].weights.push((targets[at], weights[at]));
        }
        Ok(forest)
    }

    /// The form of `TreeEnsemble`, which has one table of branches and one of leaves.
    pub fn from_tables(n: &Node) -> Result<Forest> {
        let (modes, targets) =
            (required_numbers(n, &["nodes_modes"])?.to_vec::<u64>(), required_numbers(n, &["leaf_targetids"])?);
        let (count, list) = (modes.len(), |name: &str| column::<i64>(n, &format!("nodes_{name}"), modes.len()));
        let (features, values, nans) =
            (list("featureids")?, column::<f64>(n, "nodes_splits", count)?, passing_nans(n, count)?);
        let sides = [(list("falsenodeids")?, list("falseleafs")?), (list("truenodeids")?, list("trueleafs")?)];
        let find = |id: i64, is_leaf: bool| match (usize::try_from(id), is_leaf) {
            (Ok(id), false) if id < count => Ok(id),
            (Ok(id), true) if id < targets.len() => Ok(count + id),
            _ => bail!(Graph, "there is no {} {id}", if is_leaf { "leaf" } else { "node" }),
        };
        let mut forest = Forest::new(n, count + targets.len())?;
        let weights = targets.to_vec::<i64>().into_iter().zip(column(n, "leaf_weights", targets.len())?);
        forest.places[count..].iter_mut().zip(weights).for_each(|(leaf, weight)| leaf.weights.push(weight));
        let members = numbers(n, &["membership_values"])?.map_or_else(Vec::new, |it| it.to_vec::<f64>());
        let mut sets = members.split(|member| member.is_nan());
        for at in 0..count {
            let mode = *MODES.get(modes[at] as usize).ok_or_else(|| unknown_value("nodes_modes", modes[at]))?;
            let values = if mode == "BRANCH_MEMBER" { sets.next() } else { Some(&values[at..=at]) };
            let Some(values) = values.filter(|values| !values.is_empty()) else {
                bail!(Graph, "node {at} has no members")
            };
            let [no, yes] = sides.each_ref().map(|(ids, leaves)| find(ids[at], leaves[at] != 0));
            forest.branch(at, features[at], mode, values, nans[at], [no?, yes?])?;
        }
        let roots = required_numbers(n, &["tree_roots"])?.to_vec::<i64>();
        forest.roots = roots.into_iter().map(|id| find(id, false)).collect::<Result<_>>()?;
        Ok(forest)
    }

    /// The greatest number of the forest's dtype that is at most `value`, or with `strict` less. NaN if there is none.
    fn below(&self, value: f64, strict: bool) -> f64 {
        let near = if self.dtype == DType::F32 { f64::from(value as f32) } else { value };
        match near < value || (near == value && !strict) {
            true => near,
            false if near == f64::NEG_INFINITY => f64::NAN,
            false if self.dtype == DType::F32 => (near as f32).next_down().into(),
            false => near.next_down(),
        }
    }

    /// The test `x <= value`, or with `strict` `x < value`, which NaN passes if `nan` says so.
    fn test(&self, feature: i64, value: f64, strict: bool, nan: bool, [no, yes]: [usize; 2]) -> Place {
        let (threshold, next) =
            if nan { (self.below(-value, !strict), [yes, no]) } else { (self.below(value, strict), [no, yes]) };
        Place { feature, is_negated: nan, threshold, next, is_branch: true, weights: Vec::new() }
    }

    /// Makes the place `at` a branch that compares a feature with `values`, of which only a set has several.
    fn branch(
        &mut self,
        at: usize,
        feature: i64,
        mode: &str,
        values: &[f64],
        nan: bool,
        [no, yes]: [usize; 2],
    ) -> Result<()> {
        ensure!((0..1 << 30).contains(&feature), Graph, "{feature} cannot be the number of a feature");
        self.places[at] = match mode {
            "BRANCH_LEQ" | "BRANCH_LT" => self.test(feature, values[0], mode == "BRANCH_LT", nan, [no, yes]),
            "BRANCH_GT" | "BRANCH_GTE" => self.test(feature, values[0], mode == "BRANCH_GTE", !nan, [yes, no]),
            "BRANCH_NEQ" => return self.branch(at, feature, "BRANCH_EQ", values, false, [yes, no]),
            "BRANCH_EQ" | "BRANCH_MEMBER" => {
                // From the least member up: `x` is below it, is it, or goes on to the next.
                let mut members = values.to_vec();
                members.sort_by(|a, b| b.total_cmp(a));
                let mut rest = no;
                for member in members {
                    self.places.push(self.test(feature, member, false, nan, [rest, yes]));
                    self.places.push(self.test(feature, member, true, false, [self.places.len() - 1, no]));
                    rest = self.places.len() - 1;
                }
                self.places.remove(rest)
            }
            _ => return Err(unknown_value("nodes_modes", mode)),
        };
        Ok(())
    }

    /// Whether all weights are for one target, which then becomes the first.
    pub fn merge_lone_target(&mut self) -> bool {
        let mut targets = self.places.iter().flat_map(|place| &place.weights).map(|weight| weight.0);
        let is_lone = targets.next().is_some_and(|first| targets.all(|target| target == first));
        self.places.iter_mut().flat_map(|place| &mut place.weights).filter(|_| is_lone).for_each(|weight| weight.0 = 0);
        is_lone
    }

    pub fn has_negative_weights(&self) -> bool {
        self.places.iter().flat_map(|place| &place.weights).any(|weight| weight.1 < 0.0)
    }

    /// Refuses a cycle, in which an item would never reach a leaf.
    fn check_acyclic(&self) -> Result<()> {
        let children = |place: &Place| if place.is_branch { place.next.to_vec() } else { Vec::new() };
        let order =
            needed_in_order(&Vec::from_iter(self.places.iter().map(children)), (0..self.places.len()).collect());
        order.map(drop).map_err(|_| error!(Graph, "a tree has a cycle"))
    }

    /// The leaf that each item reaches in each tree, and the place of each leaf. Leaves are numbered before branches.
    fn leaves(&self, n: &Node) -> Result<(Value, Vec<usize>)> {
        self.check_acyclic()?;
        let (mut order, mut numbers) = (Vec::from_iter(0..self.places.len()), vec![0i32; self.places.len()]);
        order.sort_by_key(|&at| self.places[at].is_branch);
        (0..).zip(&order).for_each(|(number, &at)| numbers[at] = number);
        let (places, count) =
            (order.iter().map(|&at| &self.places[at]), order.partition_point(|&at| !self.places[at].is_branch));

        let mut x = n.convert(rows(n, 0)?, self.dtype)?;
        n.require_at_most(&places.clone().map(|place| place.feature + 1).max().unwrap_or(0).into(), &n.shape(x)[1])?;
        let signs = 1 + i64::from(places.clone().any(|place| place.is_negated));
        if signs == 2 {
            x = n.flatten(n.stack([x, n.negative(x)?], 2)?, 1, 2)?;
        }
        let features: Vec<i32> =
            places.clone().map(|it| (it.feature * signs + i64::from(it.is_negated)) as i32).collect();
        let thresholds = Tensor::from_fn(self.dtype, &[order.len()], |at| self.places[order[at]].threshold.into())?;
        let next: Vec<i32> = places.flat_map(|place| place.next.map(|at| numbers[at])).collect();
        let (features, thresholds, next) = (vector(n, &features)?, n.constant(thresholds), vector(n, &next)?);
        let step = |state: &[Value]| {
            let own = |table| n.gather(table, state[0], 0, 0);
            let passes = n.convert(n.less_equal(n.gather(x, own(features)?, 1, 1)?, own(thresholds)?)?, DType::I32)?;
            Ok(Values::from_slice(&[n.gather(next, n.add(n.multiply(state[0], 2)?, passes)?, 0, 0)?]))
        };
        let roots = vector(n, &self.roots.iter().map(|&at| numbers[at]).collect::<Vec<_>>())?;
        let first = n.broadcast_to(roots, [n.shape(x).swap_remove(0), self.roots.len().into()])?;
        let goes_on = |state: &[Value]| n.less_equal(count, n.max(state[0], None::<i64>, false, true)?);
        order.truncate(count);
        Ok((n.while_loop(&[first], goes_on, step)?[0], order))
    }

    /// For each item and target, the weights of the leaves that the item reaches, combined. With none, that is 0.
    pub fn scores(&self, n: &Node, targets: i64, aggregate: Aggregate) -> Result<Value> {
        let mut all = self.places.iter().flat_map(|place| &place.weights);
        ensure!(
            all.all(|weight| (0..targets).contains(&weight.0)),
            Graph,
            "a leaf is for none of the {targets} targets"
        );
        let (reached, leaves) = self.leaves(n)?;
        let (reduce, nothing, combine): (_, _, fn(f64, f64) -> f64) = match aggregate {
            Aggregate::Min => ("min", f64::INFINITY, f64::min),
            Aggregate::Max => ("max", f64::NEG_INFINITY, f64::max),
            _ => ("add", 0.0, |a, b| a + b),
        };
        let weights = |leaf: usize| &self.places[leaves[leaf]].weights;
        let width = (0..leaves.len()).map(|leaf| weights(leaf).len()).max().unwrap_or(0);
        // Boosting gives each of many classes trees of its own, and a column for each class would be nearly all empty.
        let is_dense = targets as usize <= 4 * width;
        let width = if is_dense { targets as usize } else { width };
        let table = Tensor::from_fn(self.dtype, &[leaves.len(), width], |at| {
            let own = weights(at / width).iter().enumerate();
            let own = own.filter(|&(slot, weight)| at % width == if is_dense { weight.0 as usize } else { slot });
            own.map(|(_, weight)| weight.1).fold(nothing, combine).into()
        })?;
        let found = n.gather(n.constant(table), reached, 0, 0)?;
        let combined = match reduce {
            _ if !is_dense => {
                let target = |at: usize| weights(at / width).get(at % width).map_or(0, |weight| weight.0).into();
                let places =
                    n.gather(n.constant(Tensor::from_fn(DType::I64, &[leaves.len(), width], target)?), reached, 0, 0)?;
                let empty = n.full([n.shape(found).swap_remove(0), Int::from(targets)], nothing, self.dtype)?;
                n.scatter(empty, places, found, 1, 1, reduce)?
            }
            "min" => n.min(found, [1], false, true)?,
            "max" => n.max(found, [1], false, true)?,
            _ => n.sum(found, [1], false)?,
        };
        match aggregate {
            Aggregate::Sum => Ok(combined),
            Aggregate::Mean => n.divide(combined, self.roots.len()),
            _ => n.where_(n.equal(combined, nothing)?, 0, combined),
        }
    }
}
