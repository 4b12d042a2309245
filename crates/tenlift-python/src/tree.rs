//! Nested tuples, lists and dicts, taken apart into their leaves and put together again.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType, PyWeakrefReference};
use pyo3::{PyTraverseError, PyTypeInfo, PyVisit, intern};
use smallvec::SmallVec;

use crate::arrays::{borrow_ndarray, has, is_ndarray};
use crate::errors::throw;
use crate::gil;

/// Deeper than this, a container is taken to hold itself.
const MOST_DEPTH: usize = 64;

/// The base of the classes that stand in for a number while a function is traced. Each is a leaf.
#[pyclass(frozen, subclass, module = "tenlift._native")]
pub(crate) struct StandIn;

#[pymethods]
impl StandIn {
    #[new]
    fn new() -> StandIn {
        StandIn
    }
}

/// A tree, written out parents first. Each item of a dict is a `Static` key and then a value.
pub(crate) enum Node {
    /// An array, a traced value or a number.
    Leaf,
    /// Anything else, which is part of the structure.
    Static(Py<PyAny>),
    /// A `Static` that equals only itself, and that the tree does not keep alive.
    Weak(Py<PyWeakrefReference>),
    Tuple(usize),
    List(usize),
    Dict(usize),
    /// A named tuple, with its class.
    Named(usize, Py<PyAny>),
    /// Any other subclass of a container. Its default factory, its attributes, its slots and its items follow.
    Subclass(Py<PyAny>),
}

/// Which of Python's own numbers are leaves. An `int` that does not fit in 64 bits never is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Numbers {
    None,
    /// Those that a compiled function can take as inputs.
    #[default]
    IntsAndFloats,
    ComplexToo,
    BoolsToo,
}

/// A tree that is being taken apart.
#[derive(Default)]
pub(crate) struct Parts<'py> {
    pub nodes: SmallVec<[Node; 8]>,
    pub leaves: SmallVec<[Bound<'py, PyAny>; 4]>,
    numbers: Numbers,
}

impl<'py> Parts<'py> {
    pub fn add(&mut self, tree: Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        if depth > MOST_DEPTH {
            throw!(Input, "the containers are nested more than {MOST_DEPTH} deep");
        }
        let is_leaf = if is_ndarray(&tree, false)? {
            true
        } else if PyFloat::is_exact_type_of(&tree) || PyInt::is_exact_type_of(&tree) {
            self.numbers != Numbers::None && (PyFloat::is_exact_type_of(&tree) || tree.extract::<i64>().is_ok())
        } else if pyo3::types::PyComplex::is_exact_type_of(&tree) {
            matches!(self.numbers, Numbers::ComplexToo | Numbers::BoolsToo)
        } else if PyBool::is_exact_type_of(&tree) {
            self.numbers == Numbers::BoolsToo
        } else if PyTuple::is_exact_type_of(&tree) || PyList::is_exact_type_of(&tree) || PyDict::is_exact_type_of(&tree)
        {
            return self.add_items(tree, depth);
        } else if PyTuple::is_type_of(&tree) || PyList::is_type_of(&tree) || PyDict::is_type_of(&tree) {
            return self.add_subclass(tree, depth);
        } else {
            StandIn::is_type_of(&tree) || is_array_like(&tree)?
        };
        if is_leaf {
            self.nodes.push(Node::Leaf);
            self.leaves.push(tree);
        } else {
            self.nodes.push(Node::Static(tree.unbind()));
        }
        Ok(())
    }

    /// Adds a tuple, a list or a dict.
    fn add_items(&mut self, container: Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        if let Ok(dict) = container.cast::<PyDict>() {
            let items: SmallVec<[_; 8]> = dict.iter().collect();
            self.nodes.push(Node::Dict(items.len()));
            return items.into_iter().try_for_each(|(key, value)| {
                self.nodes.push(Node::Static(key.unbind()));
                self.add(value, depth + 1)
            });
        }
        let (items, node): (_, fn(usize) -> Node) = match container.cast::<PyList>() {
            Ok(list) => (list.to_tuple(), Node::List),
            Err(_) => (container.cast_into::<PyTuple>()?, Node::Tuple),
        };
        self.nodes.push(node(items.len()));
        items.iter().try_for_each(|item| self.add(item, depth + 1))
    }

    fn add_subclass(&mut self, container: Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        static DEFAULT_DICT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static ORDERED_DICT: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static SLOTS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (py, class) = (container.py(), container.get_type());
        // A class that only derives from a named tuple may have attributes, and a constructor of its own.
        if let Ok(tuple) = container.cast::<PyTuple>()
            && class.getattr(intern!(py, "__dict__"))?.contains(intern!(py, "_fields"))?
        {
            self.nodes.push(Node::Named(tuple.len(), class.into_any().unbind()));
            return tuple.iter().try_for_each(|item| self.add(item, depth + 1));
        }
        let factory = match class.is_subclass(DEFAULT_DICT.import(py, "collections", "defaultdict")?)? {
            true => container.getattr(intern!(py, "default_factory"))?.unbind(),
            false => py.None(),
        };
        // An `OrderedDict` keeps an order of its own.
        let items = match class.is_subclass(ORDERED_DICT.import(py, "collections", "OrderedDict")?)? {
            true => py.get_type::<PyDict>().call1((&container,))?,
            false => container.clone(),
        };
        self.nodes.extend([Node::Subclass(class.into_any().unbind()), Node::Static(factory)]);
        // `True` says that the attributes are the items.
        let attributes = match container.getattr(intern!(py, "__dict__")) {
            Ok(attributes) if attributes.is(&container) => PyBool::new(py, true).to_owned().into_any(),
            attributes => attributes.unwrap_or_else(|_| py.None().into_bound(py)),
        };
        let slots = match has(container.get_type().as_any(), intern!(py, "__slots__"))? {
            true => SLOTS.import(py, "tenlift._trees", "slots")?.call1((&container,))?,
            false => py.None().into_bound(py),
        };
        let numbers = std::mem::replace(&mut self.numbers, Numbers::None);
        self.add(attributes, depth + 1)?;
        self.add(slots, depth + 1)?;
        self.numbers = numbers;
        self.add_items(items, depth)
    }
}

fn is_array_like(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = object.py();
    let is_plain = object.is_none() || PyString::is_type_of(object) || PyType::is_type_of(object);
    Ok(!is_plain && (has(object, intern!(py, "__array__"))? || has(object, intern!(py, "__dlpack__"))?))
}

/// Whether two values are equal and of the same types at every depth. So `1`, `1.0` and `True` all differ, as do `0.0`
/// and `-0.0`, and a NaN is the same as itself. Arrays are compared by their bytes.
#[pyfunction]
#[inline]
pub(crate) fn same(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> bool {
    a.is(b) || are_alike(a, b, 0).unwrap_or(false)
}

fn are_alike(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>, depth: usize) -> PyResult<bool> {
    if a.is(b) || a.get_type_ptr() != b.get_type_ptr() || depth > MOST_DEPTH {
        return Ok(a.is(b));
    }
    let items = |(a, b): (Bound<'_, PyAny>, Bound<'_, PyAny>)| are_alike(&a, &b, depth + 1).unwrap_or(false);
    Ok(if let (Ok(a), Ok(b)) = (a.cast::<PyFloat>(), b.cast::<PyFloat>()) {
        a.value().to_bits() == b.value().to_bits()
    } else if let (Ok(a), Ok(b)) = (a.cast::<PyTuple>(), b.cast::<PyTuple>()) {
        a.len() == b.len() && a.iter().zip(b).all(items)
    } else if let (Ok(a), Ok(b)) = (a.cast::<PyList>(), b.cast::<PyList>()) {
        a.len() == b.len() && a.iter().zip(b).all(items)
    } else if let (Ok(a), Ok(b)) = (a.cast_exact::<PyDict>(), b.cast_exact::<PyDict>()) {
        a.len() == b.len() && a.keys().iter().zip(b.keys()).chain(a.values().iter().zip(b.values())).all(items)
    } else if is_ndarray(a, false)? {
        if let (Some(a), Some(b)) = (borrow_ndarray(a)?, borrow_ndarray(b)?)
            && let (Some(left), Some(right)) = (a.view().as_bytes(), b.view().as_bytes())
        {
            return Ok(a.dtype == b.dtype && a.shape == b.shape && left == right);
        }
        let agree = |name: &str| a.getattr(name)?.eq(b.getattr(name)?);
        agree("dtype")? && agree("shape")? && a.call_method0("tobytes")?.eq(b.call_method0("tobytes")?)?
    } else {
        a.eq(b)?
    })
}

/// The structure of a tree, without its leaves.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Tree(pub Vec<Node>);

/// The structure of `tree`, and its arrays, traced values and numbers in order.
#[pyfunction]
#[pyo3(signature = (tree, bools = false))]
pub(crate) fn flatten(tree: Bound<'_, PyAny>, bools: bool) -> PyResult<(Tree, Vec<Bound<'_, PyAny>>)> {
    gil::survive_exit();
    let numbers = if bools { Numbers::BoolsToo } else { Numbers::ComplexToo };
    let mut parts = Parts { numbers, ..Parts::default() };
    parts.add(tree, 0)?;
    Ok((Tree(parts.nodes.into_vec()), parts.leaves.into_vec()))
}

type Leaves<'a, 'py> = dyn FnMut() -> PyResult<Bound<'py, PyAny>> + 'a;

impl Tree {
    /// Whether `nodes`, of which none is weak, describe the same structure.
    #[inline]
    pub fn matches(&self, py: Python<'_>, nodes: &[Node]) -> bool {
        self.0.len() == nodes.len()
            && self.0.iter().zip(nodes).all(|pair| match pair {
                (Node::Leaf, Node::Leaf) => true,
                (Node::Static(a), Node::Static(b)) => same(a.bind(py), b.bind(py)),
                (Node::Weak(a), Node::Static(b)) => a.bind(py).upgrade().is_some_and(|a| a.is(b)),
                (Node::Tuple(a), Node::Tuple(b)) | (Node::List(a), Node::List(b)) | (Node::Dict(a), Node::Dict(b)) => {
                    a == b
                }
                (Node::Named(_, a), Node::Named(_, b)) | (Node::Subclass(a), Node::Subclass(b)) => a.is(b),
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
        Some(Node::Weak(object)) => object.bind(py).call0()?,
        Some(Node::Tuple(count)) => PyTuple::new(py, items(*count)?)?.into_any(),
        Some(Node::List(count)) => PyList::new(py, items(*count)?)?.into_any(),
        Some(Node::Named(count, class)) => class.bind(py).call1(PyTuple::new(py, items(*count)?)?)?,
        Some(Node::Subclass(class)) => {
            static MAKE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let parts = items(4)?;
            MAKE.import(py, "tenlift._trees", "container")?
                .call1((class, &parts[0], &parts[1], &parts[2], &parts[3]))?
        }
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

    /// The objects that are part of the structure, by the positions of their nodes.
    fn statics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let statics = PyDict::new(py);
        for (position, node) in self.0.iter().enumerate() {
            if let Node::Static(object) = node {
                statics.set_item(position, object)?;
            }
        }
        Ok(statics)
    }

    /// The same tree, for a cache: it does not keep alive the objects that equal only themselves.
    pub fn weakened(&self, py: Python<'_>) -> PyResult<Tree> {
        let by_identity = py.get_type::<PyAny>().getattr(intern!(py, "__eq__"))?;
        let weakened = |node: &Node| {
            Ok(match node {
                Node::Static(object) => {
                    let object = object.bind(py);
                    let is_unique = object.get_type().getattr(intern!(py, "__eq__"))?.is(&by_identity);
                    match PyWeakrefReference::new(object).ok().filter(|_| is_unique) {
                        Some(reference) => Node::Weak(reference.unbind()),
                        None => Node::Static(object.clone().unbind()),
                    }
                }
                Node::Leaf => Node::Leaf,
                Node::Weak(reference) => Node::Weak(reference.clone_ref(py)),
                &Node::Tuple(count) => Node::Tuple(count),
                &Node::List(count) => Node::List(count),
                &Node::Dict(count) => Node::Dict(count),
                Node::Named(count, class) => Node::Named(*count, class.clone_ref(py)),
                Node::Subclass(class) => Node::Subclass(class.clone_ref(py)),
            })
        };
        self.0.iter().map(weakened).collect::<PyResult<_>>().map(Tree)
    }

    /// Whether an object that the tree did not keep alive is gone, so that nothing can match it again.
    pub fn is_dead(&self, py: Python<'_>) -> bool {
        self.0.iter().any(|node| matches!(node, Node::Weak(object) if object.bind(py).upgrade().is_none()))
    }

    fn __eq__(&self, py: Python<'_>, other: &Tree) -> bool {
        self.matches(py, &other.0)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|node| match node {
            Node::Static(object) | Node::Named(_, object) | Node::Subclass(object) => visit.call(object),
            Node::Weak(reference) => visit.call(reference),
            _ => Ok(()),
        })
    }
}
