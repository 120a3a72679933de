//! Links the workspace's `small` profile more tightly. A profile cannot carry flags for the linker.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Two things are never read, and need no room in the file.
///
/// The profile aborts on a panic, so the unwind tables go, a tenth of the program.
/// `-C force-unwind-tables=no` does not help: link-time optimisation brings them back with the
/// standard library.
///
/// We decode only UTF-8 and UTF-16, but encoding_rs links all its decoders. The 115 KB of tables in
/// its module `data`, which only the others use, become zero-filled memory.
const SCRIPT: &str = "SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table*) }
    .bss (NOLOAD) : { *(.bss .bss.* .rodata.*encoding_rs4data*) }
} INSERT AFTER .data;
";
/// Keeps one copy of identical functions, and lets a string share the end of another.
const FOLDING: &str = "-Wl,--icf=all,-O2";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name: &str| env::var(name).unwrap_or_default();
    let flags = setting("CARGO_ENCODED_RUSTFLAGS");
    // A build script is not told the panic strategy, so the profile is known by its level.
    let small =
        setting("OPT_LEVEL") == "z" && setting("DEBUG") == "false" && !flags.contains("panic");
    // Not every linker takes these flags, so only this target's default one gets them.
    let default_linker = setting("TARGET") == "x86_64-unknown-linux-gnu"
        && setting("RUSTC_LINKER").is_empty()
        && !flags.contains("link");
    if small && default_linker {
        let folder = PathBuf::from(setting("OUT_DIR"));
        let script = folder.join("small.ld");
        fs::write(&script, SCRIPT)?;
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
        println!("cargo::rustc-link-arg-bins=-Wl,--no-eh-frame-hdr");
        if linker_folds(&setting("RUSTC"), &folder)? {
            println!("cargo::rustc-link-arg-bins={FOLDING}");
        }
        // Packed relocations save 4 %, and glibc loads them from 2.36 on.
        if setting("HOST") == setting("TARGET") && glibc_version() >= Some((2, 36)) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
    Ok(())
}

/// LLD does, which rustup's toolchains use from Rust 1.90 on. GNU ld refuses the flag.
fn linker_folds(rustc: &str, folder: &Path) -> io::Result<bool> {
    fs::write(folder.join("empty.rs"), "fn main() {}")?;
    let mut link = Command::new(rustc);
    link.arg(folder.join("empty.rs")).arg("--out-dir").arg(folder);
    Ok(link.arg(format!("-Clink-arg={FOLDING}")).output()?.status.success())
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut numbers = str::from_utf8(&output).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
