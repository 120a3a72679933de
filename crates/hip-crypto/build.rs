//! Sets `cfg(graviola)` where the feature of that name has an effect.

use std::env;

fn main() {
    let is_any_of = |name, values: [&str; 2]| env::var(name).is_ok_and(|it| values.contains(&&*it));
    let is_chosen = cfg!(all(feature = "graviola", not(feature = "aws-lc")));
    let is_supported = is_any_of("CARGO_CFG_TARGET_ARCH", ["aarch64", "x86_64"]);
    // Its table and its assembly take 400 KB.
    let is_built_for_size = is_any_of("OPT_LEVEL", ["s", "z"]);
    if is_chosen && is_supported && !is_built_for_size {
        println!("cargo::rustc-cfg=graviola");
    }
    println!("cargo::rustc-check-cfg=cfg(graviola)");
    println!("cargo::rerun-if-changed=build.rs");
}
