//! Compiling ahead of time: the same pipeline, ending in files.

use std::path::Path;

use tenlift_core::files::Draft;
use tenlift_core::{Result, ensure, error};
use tenlift_object::{Object, Source};

use crate::dump::Dump;
use crate::options::Settings;
use crate::pipeline::{self, Artifacts, Run};
use crate::{Model, Options};

impl Model {
    /// Compiles the model ahead of time, to the C header `name.h` and the object file `name.o` in `directory`. The
    /// object holds the weights, and needs only the C library. `name` is a C identifier, and starts every name in both.
    ///
    /// ```
    /// use tenlift::{Model, Options};
    ///
    /// let model = Model::parse("graph f(%x: f32[N]) { %y = exp(%x) return %y }")?;
    /// # let directory = std::env::temp_dir().join(format!("tenlift-example-{}", std::process::id()));
    /// model.compile_to(&directory, "growth", &Options::new().target("aarch64-unknown-linux-gnu"))?;
    /// assert!(std::fs::read_to_string(directory.join("growth.h"))?.contains("int growth_run("));
    /// # std::fs::remove_dir_all(directory)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compile_to(&self, directory: impl AsRef<Path>, name: &str, options: &Options) -> Result<()> {
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|each| each.is_ascii_alphanumeric() || each == '_');
        ensure!(is_identifier, Input, "the name {name:?} is not a C identifier: use letters, `_` and then digits");
        let settings = Settings::for_object(options)?;
        let graph = self.graph().map_err(|cause| error!(Unsupported, "cannot compile ahead of time: {cause}"))?;

        let mut run = Run { keeps_loops: true, ..Run::new(&settings, Dump::for_settings(&settings)) };
        let artifacts = pipeline::compile(&graph, None, &mut run);
        run.dump.write(&settings, graph.name())?;
        let Artifacts { signature, host_functions, module, plan, kernels, .. } = &artifacts?;
        let loops = &run.loops.take().expect("the run keeps its loops");
        let (target, environment, draws) =
            (&settings.target, &settings.environment, (tenlift_onnx::DRAW, settings.seed));
        let source =
            Source { name, target, environment, draws, loops, signature, host_functions, module, plan, kernels };
        let object = run.timed("object", || Object::new(&source))?;

        let directory = directory.as_ref();
        std::fs::create_dir_all(directory)
            .map_err(|cause| error!(Io, "cannot create {}: {cause}", directory.display()))?;
        // Both files are written in full before either takes its name.
        let path = |extension| directory.join(name).with_extension(extension);
        let header = Draft::write(&path("h"), None, |file| file.write_all(object.header.as_bytes()))?;
        Draft::write(&path("o"), None, |file| object.write(file))?.commit()?;
        header.commit()
    }
}
