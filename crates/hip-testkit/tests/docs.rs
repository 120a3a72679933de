//! docs/conformance.md is worth only as much as the tests that it names.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn every_test_that_the_conformance_page_names_exists() {
    let root = hip_testkit::testdata("..");
    let page = fs::read_to_string(root.join("docs/conformance.md")).unwrap();
    let files = sources(&root.join("crates"));
    let quoted = page.split('`').skip(1).step_by(2);
    let names: Vec<_> = quoted.filter_map(|name| name.split_once("::")).collect();
    assert!(names.len() > 100);
    for (stem, test) in names {
        let mut candidates = files.iter().filter(|file| file.ends_with(format!("{stem}.rs")));
        let has_it = |file| fs::read_to_string(file).unwrap().contains(&format!("fn {test}("));
        assert!(candidates.any(has_it), "{stem}::{test}");
    }
}
