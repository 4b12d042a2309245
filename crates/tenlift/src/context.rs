//! One caller's own state, for calls that must be quick and predictable.

use std::sync::Arc;

use tenlift_core::{Result, Tensor, View, ViewMut, ensure};
use tenlift_runtime::{Bound, Executable, Sizes};

use crate::Input;
use crate::Program;
use crate::in_place::{self, InPlace};
use crate::program::Shared;
use crate::specialization::Specialization;

/// The scratch memory of one caller of a program. A call through it takes no lock.
///
/// After [`Context::prepare`], a [`Context::call_into`] at the same or smaller sizes never compiles, allocates or
/// locks, the first included. The exception is memory whose size the program computes from data: a call allocates
/// that if it needs more than earlier calls did.
///
/// ```
/// use tenlift::{Model, Options, View, ViewMut};
///
/// let model = Model::parse("graph gain(%x: f32[N]) { %y = mul(%x, 0.5) return %y }")?;
/// let mut context = model.compile(&Options::new().threads(1))?.context();
/// context.prepare(&[View::new(&[256], &[0.0f32; 256])?])?;
///
/// let mut block = [0.0f32; 2];
/// context.call_into(&[View::new(&[2], &[2.0f32, 4.0])?], &mut [ViewMut::new(&[2], &mut block)?])?;
/// assert_eq!(block, [1.0, 2.0]);
/// # Ok::<(), tenlift::Error>(())
/// ```
pub struct Context {
    pub(crate) program: Program,
    pub(crate) caller: Caller,
}

/// A context without its program, so that the program can keep some.
#[derive(Default)]
pub(crate) struct Caller {
    pub runner: tenlift_runtime::Context,
    known: Known,
    /// Room to list inputs that come from several places. It is empty between calls.
    joined: Vec<View<'static>>,
    /// Room to list those that are updated in place.
    in_place: Vec<(usize, usize)>,
}

/// The specialisations that a caller tries before the program's, which take a lock and may be dropped.
#[derive(Default)]
struct Known {
    current: Option<Arc<Specialization>>,
    prepared: Vec<Arc<Specialization>>,
    sizes: Sizes,
}

impl Known {
    /// Makes current a specialisation that serves `inputs`, and gives its code.
    fn choose(&mut self, shared: &Shared, inputs: &[View<'_>], in_place: &InPlace) -> Result<Arc<Executable>> {
        let exact = self.prepared.iter().chain(&self.current).filter(|each| each.has_layouts_of(inputs));
        let mut found = None;
        for candidate in exact.chain(&self.prepared).filter(|each| *each.in_place == *in_place) {
            if candidate.serves(inputs, &mut self.sizes)? {
                found = Some(Arc::clone(candidate));
                break;
            }
        }
        let found = found.map_or_else(|| shared.specialization(inputs, in_place, &mut self.sizes), Ok)?;
        Ok(Arc::clone(&self.current.insert(found).executable))
    }
}

impl Caller {
    /// A caller that holds large scratch only during a call.
    pub fn borrowing(shared: &Shared) -> Caller {
        Caller { runner: tenlift_runtime::Context::borrowing(&shared.recycler), ..Caller::default() }
    }

    /// The runner, ready for `inputs`.
    #[inline]
    pub fn bind<'a>(&'a mut self, shared: &Shared, inputs: &'a [View<'a>], in_place: &InPlace) -> Result<Bound<'a>> {
        let is_like_last = |last: &Arc<Specialization>| *last.in_place == *in_place && last.has_values_of(inputs);
        let may_reuse = self.known.current.as_ref().is_some_and(is_like_last);
        self.runner.rebind(inputs, may_reuse, || self.known.choose(shared, inputs, in_place))
    }

    pub fn call_in_place(&mut self, shared: &Shared, inputs: &[Input<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        let (mut in_place, mut joined) =
            (std::mem::take(&mut self.in_place), recycled(std::mem::take(&mut self.joined)));
        let copies = in_place::pair(shared, inputs, outputs, &mut in_place)?;
        let mut copies = copies.iter();
        joined.extend(inputs.iter().enumerate().map(|(position, input)| match *input {
            Input::View(view) => view,
            // SAFETY: the view is only handed to a call that is compiled for this input to be this output, and it
            // is dropped before the borrow of `outputs` ends.
            Input::Output(output) if in_place.binary_search(&(position, output)).is_ok() => unsafe {
                std::mem::transmute::<View<'_>, View<'_>>(outputs[output].view())
            },
            Input::Output(_) => copies.next().expect("an input that is not paired is copied").view(),
        }));
        let result = self.bind(shared, &joined, &in_place).and_then(|runner| runner.run_into(0, outputs));
        (self.joined, self.in_place) = (recycled(joined), in_place);
        result
    }

    fn prepare(&mut self, shared: &Shared, inputs: &[View<'_>], in_place: &InPlace, state: usize) -> Result<()> {
        self.joined.reserve(inputs.len());
        self.in_place.reserve(inputs.len());
        let Known { current, prepared, sizes } = &mut self.known;
        let found = shared.specialization(inputs, in_place, sizes)?;
        // This makes the room that testing it needs.
        found.serves(inputs, sizes)?;
        if !prepared.iter().any(|each| Arc::ptr_eq(each, &found)) {
            prepared.push(Arc::clone(&found));
        }
        self.runner.bind(&current.insert(found).executable, inputs)?;
        self.runner.warm(state)
    }
}

/// The same allocation, emptied, for views of another lifetime.
fn recycled<'a>(mut views: Vec<View<'_>>) -> Vec<View<'a>> {
    views.clear();
    views.into_iter().map(|_| unreachable!("the list is empty")).collect()
}

impl Context {
    /// The program that this context calls.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Compiles, allocates and starts whatever calls need whose inputs are laid out like `largest`, and are no
    /// larger. Nothing is run. Prepare once for each layout that will occur.
    pub fn prepare(&mut self, largest: &[View<'_>]) -> Result<()> {
        self.caller.prepare(&self.program.shared, largest, &[], 0)
    }

    /// As [`Context::prepare`], for [`Context::update`]. The first `state` of `largest` stand for the state.
    pub fn prepare_update(&mut self, state: usize, largest: &[View<'_>]) -> Result<()> {
        self.caller.prepare(&self.program.shared, largest, &[], state)
    }

    /// As [`Context::prepare`], for [`Context::call_in_place`] with these arguments, or smaller ones.
    pub fn prepare_in_place<'a>(&mut self, inputs: &[Input<'a>], outputs: &'a [ViewMut<'_>]) -> Result<()> {
        let mut in_place = Vec::new();
        in_place::pair(&self.program.shared, inputs, outputs, &mut in_place)?;
        let view = |input: &Input<'a>| match *input {
            Input::View(view) => view,
            Input::Output(output) => outputs[output].view(),
        };
        self.caller.prepare(&self.program.shared, &inputs.iter().map(view).collect::<Vec<_>>(), &in_place, 0)
    }

    /// The shape of each output for these inputs. If the data decides one, this runs the program to find out.
    pub fn output_shapes(&mut self, inputs: &[View<'_>]) -> Result<Vec<Vec<usize>>> {
        let (shared, positions) = (&self.program.shared, 0..self.program.outputs().len());
        let runner = self.caller.bind(shared, inputs, &[])?;
        match positions.map(|position| runner.output_shape(position).map(<[usize]>::to_vec)).collect() {
            Some(shapes) => Ok(shapes),
            None => Ok(runner.run(&shared.recycler)?.iter().map(|output| output.shape().to_vec()).collect()),
        }
    }

    /// As [`Program::call`].
    pub fn call(&mut self, inputs: &[View<'_>]) -> Result<Vec<Tensor>> {
        let shared = &self.program.shared;
        self.caller.bind(shared, inputs, &[])?.run(&shared.recycler)
    }

    /// As [`Program::call_into`].
    pub fn call_into(&mut self, inputs: &[View<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        self.caller.bind(&self.program.shared, inputs, &[])?.run_into(0, outputs)
    }

    /// As [`Program::call_in_place`].
    pub fn call_in_place(&mut self, inputs: &[Input<'_>], outputs: &mut [ViewMut<'_>]) -> Result<()> {
        self.caller.call_in_place(&self.program.shared, inputs, outputs)
    }

    /// Runs a program whose first inputs are `state`, and whose first outputs replace it. `inputs` and `outputs` are
    /// the others. After an error the state is as it was, which takes a copy that [`Context::call_in_place`] spares.
    pub fn update(
        &mut self,
        state: &mut [ViewMut<'_>],
        inputs: &[View<'_>],
        outputs: &mut [ViewMut<'_>],
    ) -> Result<()> {
        let (count, most) = (state.len(), self.program.outputs().len());
        ensure!(count <= most, Input, "the program has {most} outputs, which cannot update {count} inputs");
        let mut joined = recycled(std::mem::take(&mut self.caller.joined));
        joined.extend(state.iter().map(ViewMut::view).chain(inputs.iter().copied()));
        let runner = self.caller.bind(&self.program.shared, &joined, &[]);
        let result = runner.and_then(|runner| runner.run_into(count, outputs));
        self.caller.joined = recycled(joined);
        // SAFETY: the call with this state has just succeeded.
        result.and_then(|()| unsafe { self.caller.runner.commit(state) })
    }

    /// The bytes of scratch memory that this context holds.
    pub fn scratch_bytes(&self) -> usize {
        self.caller.runner.scratch_bytes()
    }

    /// Makes a call that needs more scratch memory than this fail with [`ErrorKind::Limit`](crate::ErrorKind::Limit).
    pub fn set_scratch_limit(&mut self, bytes: Option<usize>) {
        self.caller.runner.set_limit(bytes);
        if bytes.is_some_and(|bytes| bytes < self.scratch_bytes()) {
            self.release();
        }
    }

    /// Frees the scratch memory. The next call allocates it again.
    pub fn release(&mut self) {
        self.caller.runner.release();
    }
}
