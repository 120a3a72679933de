//! Every interleaving of two real hosts, within small bounds. See docs/internals/exhaustive-checking.md.

mod convergence;
mod host;
mod kem;
mod monitor;
mod network;
mod planted;
mod scenario;
mod scenarios;
mod search;
mod step;
mod trace;
mod world;
