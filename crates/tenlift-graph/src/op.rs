//! What an op definition is.
//!
//! A primitive has a shape rule, a lowering, a derivative and a batching rule. A composite has a decomposition, through
//! which it gets all of those, and may name a derivative of its own.

use std::sync::Arc;

use tenlift_core::{Category, Int, Result};
use tenlift_loops::Array;

use crate::{Arg, Builder, Call, Type, Value, Values};

/// Checks a call and gives the types of its results. It may put attributes in a normal form, which it must then accept
/// unchanged. It states what it needs of sizes with [`Builder::require_equal`] and its kin, and adds no nodes.
pub type ShapeRule = Arc<dyn Fn(&Builder, &mut Call) -> Result<Vec<Type>> + Send + Sync>;

/// Writes the nests that compute results of the given types, and returns their buffers.
pub type LoweringRule =
    Arc<dyn for<'b> Fn(&'b tenlift_loops::Builder, &Call<Array<'b>>, &[Type]) -> Result<Vec<Array<'b>>> + Send + Sync>;

/// The loops that compute an op.
#[derive(Clone)]
pub struct Lowering {
    rule: LoweringRule,
    guarded: bool,
}

/// Making and running a lowering. Users make theirs from tensor expressions.
#[easy_ext::ext(LoweringParts)]
impl Lowering {
    /// A lowering that relies on its op's shape rule to stay within its buffers. Only
    /// [`Registry::register_unchecked`](crate::Registry::register_unchecked) accepts one.
    pub fn trusting(rule: LoweringRule) -> Lowering {
        Lowering { rule, guarded: false }
    }

    /// A lowering that may be given to any op.
    ///
    /// # Safety
    ///
    /// Whatever the call, the nests must be well formed, and stay within their buffers if no size is negative.
    pub unsafe fn guarded(rule: LoweringRule) -> Lowering {
        Lowering { rule, guarded: true }
    }

    /// Whether it relies on no other rule. No other rule may then rely on it.
    pub fn is_guarded(&self) -> bool {
        self.guarded
    }

    /// The rule.
    pub fn rule(&self) -> &LoweringRule {
        &self.rule
    }
}

/// Builds an op's results out of other ops.
pub type Decomposition = Arc<dyn Fn(&Builder, &Call) -> Result<Values> + Send + Sync>;

/// A tangent or cotangent for each of several values. `None` is zero, and is never built.
pub type Tangents = Vec<Option<Value>>;

/// Gives the tangents of the results from those of the operands, of which at least one is present. Each is then
/// broadcast and cast to its result's type. They must be linear in the operands' tangents, through ops that transpose.
pub type JvpRule = Arc<dyn Fn(&Builder, &Call, &[Option<Value>]) -> Result<Tangents> + Send + Sync>;

/// Given which operands an op is linear in, and the cotangent of its one result, gives the cotangents of those
/// operands. They are placeholders, of which only the type may be read. Each cotangent is then summed over the axes
/// that its operand was broadcast along, and cast to its dtype; those given for other operands are ignored.
pub type TransposeRule = Arc<dyn Fn(&Builder, &Call, &[bool], Value) -> Result<Tangents> + Send + Sync>;

/// Given which operands have gained a leading axis (at least one) and that axis's size, gives results that all have it.
/// The attributes are those of the call without it.
pub type BatchingRule = Arc<dyn Fn(&Builder, &Call, &[bool], &Int) -> Result<Values> + Send + Sync>;

/// How an op is differentiated. Results that are neither floats nor complex never have a tangent.
#[derive(Clone)]
#[non_exhaustive]
pub enum Derivative {
    /// It is zero, or the op is declared not differentiable.
    Zero,
    /// The op is linear in all its float operands together, as `concat` is.
    Linear,
    /// The op is linear in each float operand while the others are fixed, as `matmul` is.
    Multilinear,
    /// A rule gives it.
    Rule(JvpRule),
}

/// How `vmap` maps a primitive.
#[derive(Clone)]
#[non_exhaustive]
pub enum Batching {
    /// The op works on each element of its broadcast operands.
    Pointwise,
    /// A rule maps it.
    Rule(BatchingRule),
}

/// What an op does with complex numbers. Its derivative and batching rules serve those as they do floats.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum OnComplex {
    /// It refuses them.
    #[default]
    Refuse,
    /// Its decomposition holds for them too. A lowering sees each such tensor with a last axis for the two parts.
    Same,
    /// This decomposition, into ops on the parts, takes the place of its own or of its lowering.
    Split(Decomposition),
}

/// What the builder does to the dtypes of the operands that take part in promotion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Promotion {
    /// Nothing.
    #[default]
    None,
    /// It casts them to their common dtype.
    Common,
    /// As `Common`, but integers and `bool` become `f32`.
    Float,
    /// As `Common`, but integers and `bool` become `i64`.
    Sum,
    /// As `Common`, but a number that meets a half stays `f32`.
    Multiply,
    /// As `Float`, but a number that meets a half stays `f32`.
    Divide,
    /// It casts them to `bool`.
    Bool,
}

/// What a parameter accepts. A single item is taken for a list of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParamKind {
    /// A tensor, or a number in its place.
    Tensor,
    /// A list of those.
    Tensors,
    /// An integer.
    Int,
    /// A list of integers.
    Ints,
    /// An integer that may be symbolic.
    Size,
    /// A list of integers that may be symbolic.
    Sizes,
    /// An axis of the first operand, which the builder counts from the front. With no axes, 0 and -1 both give 0.
    Axis,
    /// A list of distinct axes of the first operand, likewise. With no axes, `[0]` and `[-1]` give the empty list.
    Axes,
    /// A `bool`.
    Bool,
    /// A number, kept as an `f64`.
    Float,
    /// A list of those.
    Floats,
    /// A number or a `bool`, kept as it is given.
    Scalar,
    /// A string.
    Str,
    /// One of these strings.
    Choice(&'static [&'static str]),
    /// A dtype.
    DType,
}

/// An operand or an attribute of an op. Start from [`Param::new`], since fields may be added.
#[derive(Clone, Debug)]
pub struct Param {
    /// The name, which is also its keyword.
    pub name: String,
    /// Names that stored graphs may still use.
    pub former_names: Vec<String>,
    /// What it accepts.
    pub kind: ParamKind,
    /// What stands for a missing argument. With `Some(Arg::None)`, the argument is optional.
    pub default: Option<Arg>,
    /// For a tensor: whether it takes part in promotion.
    pub promoted: bool,
}

impl Param {
    /// A required parameter. If it is a tensor, it takes part in promotion.
    pub fn new(name: &str, kind: ParamKind) -> Param {
        Param { name: name.into(), former_names: Vec::new(), kind, default: None, promoted: true }
    }

    /// The same parameter with a default.
    #[must_use]
    pub fn or(self, default: impl Into<Arg>) -> Param {
        Param { default: Some(default.into()), ..self }
    }

    /// Whether `name` is its present name or a former one.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.former_names.iter().any(|former| former == name)
    }

    /// Whether this takes a tensor or a list of them.
    pub fn is_operand(&self) -> bool {
        matches!(self.kind, ParamKind::Tensor | ParamKind::Tensors)
    }
}

/// An op. Start from [`OpDef::new`], since fields may be added.
#[derive(Clone, Default)]
pub struct OpDef {
    /// The name, which may have a namespace: `acme.swish`.
    pub name: String,
    /// Names that stored graphs may still use.
    pub former_names: Vec<String>,
    /// One line on what the op does.
    pub doc: String,
    /// The operands and attributes, in the order in which calls give them.
    pub params: Vec<Param>,
    /// What is done to the dtypes of the operands before any rule sees them.
    pub promotion: Promotion,
    /// The families of dtypes that are refused as the outcome of promotion.
    pub refuses: &'static [Category],
    /// What it does with complex numbers.
    pub complex: OnComplex,
    /// Without one, the types are found by running the decomposition.
    pub shape: Option<ShapeRule>,
    /// The op's loops. With them, it is never decomposed in order to be compiled.
    pub lowering: Option<Lowering>,
    /// The op in terms of others, which also gives it whichever rules it lacks.
    pub decomposition: Option<Decomposition>,
    /// Whether the decomposition is given `f32` in place of halves, and its `f32` results are rounded once at the end.
    pub widen: bool,
    /// How it is differentiated.
    pub derivative: Option<Derivative>,
    /// For a linear op, its transpose, which gives reverse mode.
    pub transpose: Option<TransposeRule>,
    /// How `vmap` maps it.
    pub batching: Option<Batching>,
}

impl OpDef {
    /// An op with no rules yet.
    pub fn new(name: &str, params: impl IntoIterator<Item = Param>) -> OpDef {
        OpDef { name: name.into(), params: params.into_iter().collect(), ..OpDef::default() }
    }
}
