//! The stages of a compilation as text, as a drawing and as a web page.

mod dot;
mod html;
mod listing;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use dot::Dataflow;
pub(crate) use listing::Listing;
use tenlift_core::files::Draft;
use tenlift_core::{Result, View, error};
use tenlift_loops::print::identifier;
use tenlift_runtime::{Signature, Sizes};

use crate::options::Settings;
use crate::pipeline::{self, Run};
use crate::{Program, Stage};

/// The form of a dump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// The text of each stage.
    #[default]
    Text,
    /// A Graphviz drawing of the ops, with each kernel launch as a cluster. It is the same for any stages.
    Dot,
    /// One self-contained page with the stages side by side, on which picking an op shows what it became.
    Html,
}

/// What is recorded of a compilation.
#[derive(Default)]
pub(crate) struct Dump {
    wanted: Vec<Stage>,
    listings: BTreeMap<Stage, Listing>,
    pub draws: bool,
    /// Whether lines are to be traced back to ops, which needs every node to have a source.
    pub links: bool,
    pub drawing: Option<String>,
}

impl Dump {
    /// Everything if the settings name a directory for dumps, and otherwise nothing.
    pub fn for_settings(settings: &Settings) -> Dump {
        match settings.dump {
            Some(_) => Dump { wanted: Stage::ALL.to_vec(), draws: true, links: true, ..Dump::default() },
            None => Dump::default(),
        }
    }

    pub fn wants(&self, stage: Stage) -> bool {
        self.wanted.contains(&stage)
    }

    pub fn record(&mut self, stage: Stage, list: impl FnOnce() -> Listing) {
        if self.wants(stage) {
            self.listings.insert(stage, list());
        }
    }

    /// Writes what has been recorded into a new folder, if the settings name a directory for dumps.
    pub fn write(&self, settings: &Settings, name: &str) -> Result<()> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let Some(directory) = &settings.dump else { return Ok(()) };
        let plain: String = identifier(name).chars().take(40).collect();
        let folder = format!("{plain}-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let folder = directory.join(folder);
        std::fs::create_dir_all(&folder).map_err(|cause| error!(Io, "cannot create {}: {cause}", folder.display()))?;
        let stages =
            self.listings.iter().map(|(&stage, it)| (format!("{}-{stage}.txt", stage as usize), it.to_string()));
        let drawing = self.drawing.clone().map(|drawing| ("kernels.dot".into(), drawing));
        let mut files = stages.chain(drawing).chain([("index.html".into(), html::page(name, &self.listings))]);
        files.try_for_each(|(file, text)| {
            Draft::write(&folder.join(file), None, |out| out.write_all(text.as_bytes()))?.commit()
        })
    }
}

impl Program {
    /// Compiles afresh, and shows `stages`. The code is that for `inputs`, or without them for row-major inputs.
    ///
    /// ```
    /// use tenlift::{Format, Model, Options, Program, Stage};
    ///
    /// let model = Model::parse("graph f(%x: f32[8]) { %y = exp(%x) return %y }")?;
    /// let text = Program::new(&model, &Options::new())?.dump(&[Stage::Loops], Format::Text, None)?;
    /// assert!(text.contains("exp("));
    /// # Ok::<(), tenlift::Error>(())
    /// ```
    pub fn dump(&self, stages: &[Stage], format: Format, inputs: Option<&[View<'_>]>) -> Result<String> {
        let (graph, _) = self.model().graph_for(inputs)?;
        if let Some(inputs) = inputs {
            Signature::new(&graph, &[]).read(inputs, &mut Sizes::default())?;
        }
        let draws = format == Format::Dot;
        let wanted = if draws { vec![Stage::Fused] } else { stages.to_vec() };
        // The last two come from one step, which also says which tier each scheduled loop got.
        let last = wanted.iter().map(|&it| if matches!(it, Stage::Scheduled | Stage::Clif) { Stage::Asm } else { it });
        let last = last.max().unwrap_or(Stage::Graph);
        let dump = Dump { wanted, draws, links: format != Format::Text, ..Dump::default() };
        let mut run = Run { last, ..Run::new(&self.shared.settings, dump) };
        let outcome = pipeline::compile(&graph, inputs, &mut run);
        let Dump { wanted, listings, drawing, .. } = run.dump;
        // A later stage's failure is no reason to withhold those before it.
        if !wanted.iter().all(|stage| listings.contains_key(stage)) {
            outcome?;
        }
        Ok(match format {
            Format::Dot => drawing.unwrap_or_default(),
            Format::Html => html::page(graph.name(), &listings),
            Format::Text if listings.len() == 1 => listings.values().map(Listing::to_string).collect(),
            Format::Text => {
                let sections = listings.iter().map(|(stage, listing)| format!("=== {stage} ===\n{listing}"));
                sections.collect::<Vec<_>>().join("\n")
            }
        })
    }
}
