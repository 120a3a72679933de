//! `hipd demo`: two real daemons on this machine, talking.

/// Unlike `println!`, does not panic when the reader has gone.
macro_rules! say {
    ($($text:tt)*) => { writeln!(std::io::stdout(), $($text)*)? };
}

mod daemon;
mod in_namespaces;
mod on_loopback;
mod sandbox;
mod traffic;

use std::io::Write;

use anyhow::{Context, Result};
use hip_control::protocol::{Closed, Connected, Request};

use self::daemon::Daemon;

/// The exit status of a child that could not set up the namespaces.
const UNAVAILABLE: i32 = 69;

/// The namespaces are tried in a child, since a process cannot come back from a failed attempt.
pub(crate) fn run(is_child: bool) -> Result<()> {
    if is_child {
        let error = match in_namespaces::set_up() {
            Ok(hosts) => return in_namespaces::run(hosts),
            Err(error) => error,
        };
        // A daemon's log ends with its error, which has the remedy after the cause.
        let error = format!("{error:#}");
        let cause =
            error.lines().last().and_then(|line| line.split("; ").next()).unwrap_or_default();
        let cause = cause.trim_start_matches("hipd: ");
        say!("This demo runs without TUN devices, and so shows no move: {cause}.\n");
        std::process::exit(UNAVAILABLE);
    }
    let status = daemon::hipd().args(["demo", "--namespaces"]).status();
    match status.context("cannot start this program again; is /proc mounted?")?.code() {
        Some(0) => Ok(()),
        Some(UNAVAILABLE) => on_loopback::run(),
        // The child has said why.
        Some(code) => std::process::exit(code),
        None => anyhow::bail!("a signal has ended the demo"),
    }
}

fn connect(alice: &Daemon, bob: &Daemon) -> Result<()> {
    let connected: Connected = alice.ask(&Request::Connect { peer: bob.name.into() })?;
    say!("\nThe base exchange, from alice to bob:\n{connected}");
    Ok(())
}

fn close(alice: &Daemon, bob: &Daemon, what_ends: &str) -> Result<()> {
    if cfg!(debug_assertions) {
        say!("  This is a debug build; one made with --release is faster.");
    }
    let _: Closed = alice.ask(&Request::Close { peer: bob.name.into() })?;
    say!("\nThe association is closed. {what_ends} end with this program.");
    Ok(())
}
