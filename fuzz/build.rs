//! Some parsers are private to their modules, so the targets `include!` those modules. That takes no
//! inner doc comments, which these copies leave out.

use std::path::Path;
use std::{env, fs};

const MODULES: [&str; 4] = [
    "../crates/hip-service/src/control_socket.rs",
    "../crates/hip-service/src/metrics.rs",
    "../crates/hipfw/src/kernel/links.rs",
    "../crates/hipfw/src/kernel/log.rs",
];

fn main() {
    let out = env::var_os("OUT_DIR").unwrap();
    for module in MODULES.map(Path::new) {
        println!("cargo::rerun-if-changed={}", module.display());
        let text = fs::read_to_string(module).unwrap().replace("//!", "//");
        fs::write(Path::new(&out).join(module.file_name().unwrap()), text).unwrap();
    }
}
