//! The `tenlift` command. It exits with 0, with 1 for bad input, or with 2 for bad usage.

mod arguments;
mod commands;
mod inputs;
mod npy;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::run(arguments::Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::FAILURE
        }
    }
}
