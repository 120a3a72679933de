//! The command line of hipd and hipfw.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::Parser;
use hipctl::arguments::Arguments;

fn main() -> ExitCode {
    hipctl::run(Arguments::parse())
}
