//! Standard output and standard error. Colour and progress bars appear only on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tenlift::{Error, Result};
use tenlift_core::error;

/// Writes to standard output. A reader that has gone away is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!(Io, "cannot write to standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Writes an error. Names from a model may be in it, so it cannot hold terminal controls.
pub fn report(error: &Error) {
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let label = if colour { "\x1b[1;31merror:\x1b[0m" } else { "error:" };
    let message = error.message().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
    // There is nowhere left to report a failure of this.
    drop(writeln!(io::stderr(), "{label} {message}"));
}

/// A bar of `steps` steps, or without them a spinner. It is erased when it is dropped.
pub fn progress(message: &'static str, steps: Option<u64>) -> ProgressBar {
    let template = if steps.is_some() { "{msg} [{bar:30}] {eta}" } else { "{spinner} {msg} {elapsed}" };
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    let bar = steps.map_or_else(ProgressBar::new_spinner, ProgressBar::new).with_style(style).with_message(message);
    if steps.is_none() && !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// A duration to three or four figures.
pub fn duration(time: Duration) -> String {
    let nanoseconds = time.as_secs_f64() * 1e9;
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| nanoseconds >= *scale).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    format!("{value:.*} {unit}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}

/// Rows as aligned columns. Those at the positions in `numeric` are aligned to the right.
pub fn table(rows: &[Vec<String>], numeric: std::ops::Range<usize>) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if numeric.contains(&column) { padding + cell } else { cell.clone() + &padding }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
