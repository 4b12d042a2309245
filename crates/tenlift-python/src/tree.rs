//! Nested tuples, lists and dicts, taken apart into their leaves and put together again.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyTypeInfo, PyVisit, intern};
use smallvec::SmallVec;

use crate::arrays::is_ndarray;
use crate::errors::throw;

/// Deeper than this, a container is taken to hold itself.
const MOST_DEPTH: usize = 64;

/// A tree, written out parents first. Each item of a dict is a `Static` key and then a value.
pub(crate) enum Node {
    /// An array, a traced value or a number.
    Leaf,
    /// Anything else, which is part of the structure.
    Static(Py<PyAny>),
    Tuple(usize),
    List(usize),
    Dict(usize),
    /// A named tuple, with its class.
    Named(usize, Py<PyAny>),
}

/// A tree that is being taken apart.
#[derive(Default)]
pub(crate) struct Parts<'py> {
    pub nodes: SmallVec<[Node; 8]>,
    pub leaves: SmallVec<[Bound<'py, PyAny>; 4]>,
}

impl<'py> Parts<'py> {
    pub fn add(&mut self, tree: Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        let py = tree.py();
        if depth > MOST_DEPTH {
            throw!(Input, "the containers are nested more than {MOST_DEPTH} deep");
        }
        let is_number = PyFloat::is_exact_type_of(&tree) || PyInt::is_exact_type_of(&tree);
        if is_ndarray(&tree, false)? || is_number {
            self.add_leaf(tree);
        } else if let Ok(tuple) = tree.cast::<PyTuple>() {
            let is_named = !PyTuple::is_exact_type_of(&tree) && tree.hasattr(intern!(py, "_fields"))?;
            let class = is_named.then(|| tree.get_type().into_any().unbind());
            self.nodes.push(class.map_or(Node::Tuple(tuple.len()), |class| Node::Named(tuple.len(), class)));
            tuple.iter().try_for_each(|item| self.add(item, depth + 1))?;
        } else if let Ok(list) = tree.cast::<PyList>() {
            let items = list.to_tuple();
            self.nodes.push(Node::List(items.len()));
            items.iter().try_for_each(|item| self.add(item, depth + 1))?;
        } else if let Ok(dict) = tree.cast::<PyDict>() {
            let items: SmallVec<[_; 8]> = dict.iter().collect();
            self.nodes.push(Node::Dict(items.len()));
            for (key, value) in items {
                self.nodes.push(Node::Static(key.unbind()));
                self.add(value, depth + 1)?;
            }
        } else if is_array_like(&tree)? {
            self.add_leaf(tree);
        } else {
            self.nodes.push(Node::Static(tree.unbind()));
        }
        Ok(())
    }

    fn add_leaf(&mut self, leaf: Bound<'py, PyAny>) {
        self.nodes.push(Node::Leaf);
        self.leaves.push(leaf);
    }
}

fn is_array_like(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = object.py();
    let is_plain =
        object.is_none() || PyBool::is_type_of(object) || PyString::is_type_of(object) || PyType::is_type_of(object);
    Ok(!is_plain && (object.hasattr(intern!(py, "__array__"))? || object.hasattr(intern!(py, "__dlpack__"))?))
}

/// The structure of a tree, without its leaves.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Tree(pub Vec<Node>);

/// The structure of `tree`, and its arrays, traced values and numbers in order.
#[pyfunction]
pub(crate) fn flatten(tree: Bound<'_, PyAny>) -> PyResult<(Tree, Vec<Bound<'_, PyAny>>)> {
    let mut parts = Parts::default();
    parts.add(tree, 0)?;
    Ok((Tree(parts.nodes.into_vec()), parts.leaves.into_vec()))
}

type Leaves<'a, 'py> = dyn FnMut() -> PyResult<Bound<'py, PyAny>> + 'a;

impl Tree {
    #[inline]
    pub fn matches(&self, py: Python<'_>, nodes: &[Node]) -> bool {
        // The classes must agree too, since `1`, `1.0` and `True` are equal.
        let same = |a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>| {
            a.is(b) || (a.get_type().is(b.get_type()) && a.eq(b).unwrap_or(false))
        };
        self.0.len() == nodes.len()
            && self.0.iter().zip(nodes).all(|pair| match pair {
                (Node::Leaf, Node::Leaf) => true,
                (Node::Static(a), Node::Static(b)) => same(a.bind(py), b.bind(py)),
                (Node::Tuple(a), Node::Tuple(b)) | (Node::List(a), Node::List(b)) | (Node::Dict(a), Node::Dict(b)) => {
                    a == b
                }
                (Node::Named(_, a), Node::Named(_, b)) => a.is(b),
                _ => false,
            })
    }

    #[inline]
    pub fn build<'py>(&self, py: Python<'py>, leaves: &mut Leaves<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        build(py, &mut self.0.iter(), leaves)
    }
}

fn build<'py>(
    py: Python<'py>,
    nodes: &mut std::slice::Iter<'_, Node>,
    leaves: &mut Leaves<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let node = nodes.next();
    let mut items = |count: usize| (0..count).map(|_| build(py, nodes, leaves)).collect::<PyResult<SmallVec<[_; 8]>>>();
    Ok(match node {
        Some(Node::Leaf) | None => leaves()?,
        Some(Node::Static(object)) => object.bind(py).clone(),
        Some(Node::Tuple(count)) => PyTuple::new(py, items(*count)?)?.into_any(),
        Some(Node::List(count)) => PyList::new(py, items(*count)?)?.into_any(),
        Some(Node::Named(count, class)) => class.bind(py).call1(PyTuple::new(py, items(*count)?)?)?,
        Some(Node::Dict(count)) => {
            let dict = PyDict::new(py);
            items(2 * count)?.chunks(2).try_for_each(|item| dict.set_item(&item[0], &item[1]))?;
            dict.into_any()
        }
    })
}

#[pymethods]
impl Tree {
    /// The tree that has these leaves.
    fn rebuild<'py>(&self, py: Python<'py>, leaves: Vec<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let mut leaves = leaves.into_iter();
        self.build(py, &mut || leaves.next().map_or_else(|| throw!(Internal, "there are too few leaves"), Ok))
    }

    /// The objects that are part of the structure.
    fn statics<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyAny>> {
        self.0
            .iter()
            .filter_map(|node| if let Node::Static(object) = node { Some(object.bind(py).clone()) } else { None })
            .collect()
    }

    fn __eq__(&self, py: Python<'_>, other: &Tree) -> bool {
        self.matches(py, &other.0)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|node| match node {
            Node::Static(object) | Node::Named(_, object) => visit.call(object),
            _ => Ok(()),
        })
    }
}
