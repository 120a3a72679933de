//! The manual is true: its links lead somewhere, and its commands do what it shows.

mod conformance;
mod links;
mod machine;
mod network;
mod page;
mod tasks;

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    hip_testkit::testdata("..").canonicalize().unwrap()
}

/// Every file under `folder`, apart from build output and Git's own.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .filter(|path| !path.ends_with("target") && !path.ends_with(".git"))
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}
