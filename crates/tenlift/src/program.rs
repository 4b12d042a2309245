//! A compiled program: the part that callers share.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use tenlift_core::fork::Lock;
use tenlift_core::{Result, Tensor, View, ViewMut, bail, ensure};
use tenlift_graph::Definition;
use tenlift_graph::internal::*;
use tenlift_runtime::{Recycler, Sizes};

use crate::Input;
use crate::context::{Caller, Context};
use crate::dump::Dump;
use crate::in_place::InPlace;
use crate::options::Settings;
use crate::pipeline::Run;
use crate::specialization::Specialization;
use crate::{Model, Options, Port};

/// The most callers' states that a program keeps. Each holds under a mebibyte of scratch.
const MOST_IDLE_CALLERS: usize = 64;
/// Specialisations are dropped while the constants that the newest does not share take more than this. An ONNX model
/// that is imported for each shape folds its constants afresh each time.
const OLDER_CONSTANT_BYTES: usize = 256 << 20;
/// So many are kept whatever their size, or calls that alternate between a few would compile every time.
const FEWEST_SPECIALIZATIONS: usize = 4;
/// Compiling a program with this many buffers frees tens of megabytes, which are worth the time to give back.
const MANY_BUFFERS: usize = 2000;

/// A model as native code. Any number of threads may call it at once, and clones share everything.
///
/// One compilation serves every value of the symbolic sizes. The program compiles again, and keeps the result, when
/// inputs arrive with another pattern of strides or of updates in place, when a symbolic size turns out to be
/// broadcast, and for new values of ONNX inputs that decide axes. Its code, memory and threads are freed when the last clone is dropped.
#[derive(Clone)]
pub struct Program {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub model: Model,
    pub settings: Settings,
    pub recycler: Arc<Recycler>,
    /// The most recently used is last.
    specializations: Lock<Vec<Arc<Specialization>>>,
    /// Held throughout a compilation, so that callers who need the same code wait for it and do not repeat it.
    compiling: Lock<()>,
    /// For calls that bring no context. Boxed, since each such call moves one out and back.
    #[expect(clippy::vec_box)]
    idle: Lock<Vec<Box<Caller>>>,
}

impl Program {
    /// A program that compiles nothing until it is called. [`Model::compile`] compiles at once.
    pub fn new(model: &Model, options: &Options) -> Result<Program> {
        let shared = Shared {
            model: model.clone(),
            settings: Settings::new(options)?,
            // One set of outputs for the call under way, and one that the caller is still reading.
            recycler: Recycler::new(2 * model.outputs().len()),
            specializations: Lock::default(),
            compiling: Lock::default(),
            idle: Lock::default(),
        };
        Ok(Program { shared: shared.into() })
    }

    /// The model that was compiled.
    pub fn model(&self) -> &Model {
        &self.shared.model
    }

    /// The inputs, in the order in which calls take them.
    pub fn inputs(&self) -> &[Port] {
        self.model().inputs()
    }

    /// The outputs, in the order in which calls give them.
    pub fn outputs(&self) -> &[Port] {
        self.model().outputs()
    }

    /// Runs the program. Inputs are not copied, and each output is new memory.
    pub fn call(&self, inputs: &[View<'_>]) -> Result<Vec<Tensor>> {
        self.with_caller(|caller| caller.bind(&self.shared, inputs, &[])?.run(&self.shared.recycler))
    }

    /// Runs the program into the caller's buffers. After an error their contents are unspecified. Each must have just
    /// its output's shape, so where [the data decides that](crate::Int::is_computed), use [`Program::call`].
    pub fn call_into(&self, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        self.with_caller(|caller| caller.bind(&self.shared, inputs, &[])?.run_into(0, outputs))
    }

    /// As [`Program::call_into`], where an input may be what the buffer of an output holds, which is then updated in
    /// place. The results are those of a call with separate buffers.
    ///
    /// ```
    /// use tenlift::{Input, Model, Options, View, ViewMut};
    ///
    /// let text = "graph(%table: f32[N], %row: i64[], %x: f32[]) { %y = scatter(%table, %row, %x, 0) return %y }";
    /// let (program, mut table) = (Model::parse(text)?.compile(&Options::new())?, [0.0f32; 3]);
    /// let inputs = [Input::Output(0), View::new(&[], &[1i64])?.into(), View::new(&[], &[7.0f32])?.into()];
    /// program.call_in_place(&inputs, &mut [ViewMut::new(&[3], &mut table)?])?;
    /// assert_eq!(table, [0.0, 7.0, 0.0]);
    /// # Ok::<(), tenlift::Error>(())
    /// ```
    pub fn call_in_place(&self, inputs: &[Input<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        self.with_caller(|caller| caller.call_in_place(&self.shared, inputs, outputs))
    }

    /// Puts inputs that are given by name in the order in which calls take them.
    pub fn arrange<T>(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, T)>) -> Result<Vec<T>> {
        let ports = self.inputs();
        let all = || ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        let mut arranged: Vec<Option<T>> = ports.iter().map(|_| None).collect();
        for (given, (name, input)) in inputs.into_iter().enumerate() {
            let name = name.as_ref();
            // Most callers keep the order, so the search starts where that would put it.
            let mut candidates = (given..ports.len()).chain(0..ports.len());
            let Some(position) = candidates.find(|&position| ports[position].name() == name) else {
                bail!(Input, "there is no input `{name}`; the inputs are ({})", all());
            };
            ensure!(arranged[position].replace(input).is_none(), Input, "input `{name}` is given twice");
        }
        if let Some(position) = arranged.iter().position(Option::is_none) {
            bail!(Input, "input `{}` is missing; the inputs are ({})", ports[position].name(), all());
        }
        Ok(arranged.into_iter().flatten().collect())
    }

    /// A context of its own for one caller.
    pub fn context(&self) -> Context {
        Context { program: self.clone(), caller: Caller::default() }
    }

    /// How many specialisations the program holds.
    pub fn specializations(&self) -> usize {
        self.shared.specializations.lock().len()
    }

    /// The number of threads that a call may use.
    pub fn threads(&self) -> usize {
        self.shared.settings.environment.threads.count()
    }

    /// Frees the scratch memory that [`Program::call`] keeps, and the memory of dropped outputs.
    pub fn release(&self) {
        drop(std::mem::take(&mut *self.shared.idle.lock()));
        self.shared.recycler.clear();
    }

    /// The bytes of the program's constants, and of the packed forms that it has made of them.
    pub fn constant_bytes(&self) -> usize {
        let all = self.shared.specializations.lock().clone();
        let values = self.model().graph.iter().flat_map(|graph| graph.walk()).flat_map(|graph| graph.values().values());
        let own = values.filter_map(|it| if let Definition::Constant(it) = &it.definition { Some(it) } else { None });
        // Specialisations share the weights that they pack alike.
        let packed = all.iter().map(|each| each.executable.packed_bytes()).max();
        distinct_bytes(own.chain(constants(&all))) + packed.unwrap_or(0)
    }

    /// The bytes of scratch memory that [`Program::release`] would free.
    pub fn scratch_bytes(&self) -> usize {
        let small: usize = self.shared.idle.lock().iter().map(|caller| caller.runner.scratch_bytes()).sum();
        small + self.shared.recycler.scratch_bytes()
    }

    #[inline]
    fn with_caller<T>(&self, work: impl FnOnce(&mut Caller) -> T) -> T {
        let idle = self.shared.idle.lock().pop();
        let mut caller = idle.unwrap_or_else(|| Caller::borrowing(&self.shared).into());
        let result = work(&mut caller);
        caller.runner.give_back();
        let mut idle = self.shared.idle.lock();
        if idle.len() < MOST_IDLE_CALLERS {
            idle.push(caller);
        }
        result
    }
}

fn constants(specializations: &[Arc<Specialization>]) -> impl Iterator<Item = &Tensor> {
    specializations.iter().flat_map(|each| &each.executable.module().constants).map(|(_, tensor)| tensor)
}

/// The bytes of `tensors`, counting shared elements once.
fn distinct_bytes<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> usize {
    tensors.map(|tensor| (tensor.bytes().as_ptr(), tensor.bytes().len())).collect::<HashMap<_, _>>().values().sum()
}

impl Shared {
    /// The specialisation for `inputs`, which is compiled if there is none.
    pub fn specialization(
        &self,
        inputs: &[View<'_>],
        in_place: &InPlace,
        sizes: &mut Sizes,
    ) -> Result<Arc<Specialization>> {
        self.find(inputs, in_place, sizes)?.map_or_else(|| self.compile(Some(inputs), in_place), Ok)
    }

    fn find(&self, inputs: &[View<'_>], in_place: &InPlace, sizes: &mut Sizes) -> Result<Option<Arc<Specialization>>> {
        let mut all = self.specializations.lock();
        for position in (0..all.len()).rev() {
            let each = &all[position];
            if *each.in_place == *in_place && each.has_layouts_of(inputs) && each.serves(inputs, sizes)? {
                all[position..].rotate_left(1);
                return Ok(all.last().cloned());
            }
        }
        Ok(None)
    }

    pub fn compile(&self, inputs: Option<&[View<'_>]>, in_place: &InPlace) -> Result<Arc<Specialization>> {
        let _compiling = self.compiling.lock();
        if let Some(inputs) = inputs
            && let Some(found) = self.find(inputs, in_place, &mut Sizes::default())?
        {
            return Ok(found);
        }
        let mut run = Run { in_place, ..Run::new(&self.settings, Dump::for_settings(&self.settings)) };
        let new = Arc::new(Specialization::new(&self.model, inputs, &mut run)?);
        if new.executable.module().buffers.len() >= MANY_BUFFERS {
            tenlift_core::return_freed_memory();
        }
        let mut all = self.specializations.lock();
        all.push(Arc::clone(&new));
        let (own, mut oldest) = (distinct_bytes(constants(std::slice::from_ref(&new))), Vec::new());
        while all.len() > self.settings.cache_capacity
            || (all.len() > FEWEST_SPECIALIZATIONS && distinct_bytes(constants(&all)) > own + OLDER_CONSTANT_BYTES)
        {
            oldest.push(all.remove(0));
        }
        drop((all, oldest));
        Ok(new)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("inputs", &self.inputs()).field("outputs", &self.outputs()).finish()
    }
}
