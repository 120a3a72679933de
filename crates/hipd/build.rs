//! Drops the unwind tables, a tenth of the program, from the workspace's `small` profile.
//!
//! That profile aborts on a panic, so nothing reads them. `-C force-unwind-tables=no` does not
//! help: link-time optimisation brings them back with the standard library.

use std::{env, fs, io, path::PathBuf};

const SCRIPT: &str = "SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;\n";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name: &str| env::var(name).unwrap_or_default();
    let flags = setting("CARGO_ENCODED_RUSTFLAGS");
    // A build script is not told the panic strategy, so the profile is known by its level.
    let small =
        setting("OPT_LEVEL") == "z" && setting("DEBUG") == "false" && !flags.contains("panic");
    // Not every linker takes the script, so only this target's default one gets it.
    let default_linker = setting("TARGET") == "x86_64-unknown-linux-gnu"
        && setting("RUSTC_LINKER").is_empty()
        && !flags.contains("link");
    if small && default_linker {
        let script = PathBuf::from(setting("OUT_DIR")).join("no-unwind-tables.ld");
        fs::write(&script, SCRIPT)?;
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
        println!("cargo::rustc-link-arg-bins=-Wl,--no-eh-frame-hdr");
    }
    Ok(())
}
