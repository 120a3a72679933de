//! The daemon's share of a busy processor.

use rustix::process::{getpriority_process, setpriority_process};

/// Three times an ordinary program's share. A flood then still leaves such a program a quarter of a core.
const NICE: i32 = -5;

/// Lets packets go before ordinary programs' work, as the kernel's own do. Threads that start later inherit it.
///
/// A nice value that the operator has chosen stays. So does the default, without CAP_SYS_NICE.
pub fn raise_priority() {
    if getpriority_process(None) == Ok(0) {
        setpriority_process(None, NICE).ok();
    }
}
