//! Matches arguments to an op's parameters, and checks each against its kind.

use tenlift_core::{Category, Result, bail, ensure, error};

use crate::{Arg, OpDef, Param, ParamKind};

/// One argument for each parameter of `op`, with defaults filled in.
pub(super) fn arrange(op: &OpDef, mut args: Vec<Arg>, keywords: Vec<(&str, Arg)>) -> Result<Vec<Arg>> {
    let (given, most) = (args.len(), op.params.len());
    ensure!(given <= most, Graph, "{given} arguments were given, but it takes at most {most}");
    let mut rest = vec![None; most - given];
    for (name, arg) in keywords {
        let Some(position) = op.params.iter().position(|param| param.answers_to(name)) else {
            let names: Vec<&str> = op.params.iter().map(|param| param.name.as_str()).collect();
            bail!(Graph, "there is no parameter `{name}`; there are: {}", names.join(", "));
        };
        let fresh = position >= given && rest[position - given].replace(arg).is_none();
        ensure!(fresh, Graph, "`{}` is given twice", op.params[position].name);
    }
    for (arg, param) in rest.into_iter().zip(&op.params[given..]) {
        args.push(arg.or_else(|| param.default.clone()).ok_or_else(|| error!(Graph, "`{}` is missing", param.name))?);
    }
    Ok(args)
}

/// Checks `arg` against its parameter and puts it in normal form. `rank` is that of the first operand.
pub(super) fn normalize(param: &Param, arg: &mut Arg, rank: usize) -> Result<()> {
    use ParamKind::*;
    let name = &param.name;
    if *arg == Arg::None {
        *arg = param.default.clone().ok_or_else(|| error!(Graph, "`{name}` is missing"))?;
        if *arg == Arg::None {
            return Ok(());
        }
    }
    let is_list = matches!(param.kind, Tensors | Ints | Sizes | Axes | Floats);
    match arg {
        Arg::List(_) => ensure!(is_list, Graph, "`{name}` must be {}, not a list", expected(param.kind)),
        _ if is_list => *arg = Arg::List(vec![arg.clone()]),
        _ => {}
    }
    for item in arg.items_mut() {
        normalize_item(param, item, rank)?;
    }
    if let (Axes, Arg::List(axes)) = (param.kind, arg) {
        let repeated = axes.len() > rank.max(1) || (1..axes.len()).any(|end| axes[..end].contains(&axes[end]));
        ensure!(!repeated, Graph, "`{name}` names an axis twice");
        axes.truncate(rank);
    }
    Ok(())
}

fn normalize_item(param: &Param, item: &mut Arg, rank: usize) -> Result<()> {
    use ParamKind::*;
    let name = &param.name;
    if let Arg::Scalar(scalar) = *item
        && scalar.dtype().is_integer()
        && (scalar.dtype() != tenlift_core::DType::U64 || scalar.to::<i64>() >= 0)
    {
        *item = scalar.to::<i64>().into();
    }
    let constant = if let Arg::Int(int) = item { int.as_constant() } else { None };
    match (param.kind, &*item, constant) {
        (Tensor | Tensors, Arg::Value(_) | Arg::Scalar(_) | Arg::Int(_), _)
        | (Size | Sizes, Arg::Int(_), _)
        | (Int | Ints | Scalar, _, Some(_))
        | (Scalar, Arg::Scalar(_), _)
        | (Str, Arg::Str(_), _)
        | (DType, Arg::DType(_), _) => {}
        (Axis | Axes, _, Some(axis)) => {
            let count = rank.max(1) as i64;
            ensure!((-count..count).contains(&axis), Graph, "axis {axis} is out of range for rank {rank}");
            *item = axis.rem_euclid(count).into();
        }
        (Bool, Arg::Scalar(flag), _) if flag.dtype().category() == Category::Bool => {}
        (Float | Floats, Arg::Scalar(number), _) if number.dtype().is_integer() || number.dtype().is_float() => {
            *item = number.to::<f64>().into()
        }
        (Float | Floats, _, Some(number)) => *item = (number as f64).into(),
        (Choice(choices), Arg::Str(text), _) => {
            ensure!(choices.contains(&&**text), Graph, "`{name}` must be one of {choices:?}, not {text:?}");
        }
        (DType, Arg::Str(text), _) => *item = Arg::DType(text.parse()?),
        (kind, ..) => bail!(Graph, "`{name}` must be {}, not {}", expected(kind), found(item)),
    }
    Ok(())
}

fn expected(kind: ParamKind) -> &'static str {
    use ParamKind::*;
    match kind {
        Tensor => "a tensor or a number",
        Tensors => "a list of tensors",
        Int => "a constant integer",
        Ints => "a list of constant integers",
        Size => "an integer",
        Sizes => "a list of integers",
        Axis => "an axis",
        Axes => "a list of axes",
        Bool => "true or false",
        Float | Scalar => "a number",
        Floats => "a list of numbers",
        Str | Choice(_) => "a string",
        DType => "a dtype",
    }
}

fn found(item: &Arg) -> String {
    match item {
        Arg::None => "none".into(),
        Arg::Value(_) => "a tensor".into(),
        Arg::Int(int) => int.to_string(),
        Arg::Scalar(scalar) => scalar.to_string(),
        Arg::Str(text) => format!("{text:?}"),
        Arg::DType(dtype) => dtype.to_string(),
        Arg::List(_) => "a list of lists".into(),
    }
}
