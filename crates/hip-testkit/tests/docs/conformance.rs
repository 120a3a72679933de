//! crates/hip-wire/tests/CONFORMANCE.md is worth only as much as the tests that it names.

use std::fs;

use crate::{files, root};

#[test]
fn every_row_of_the_conformance_page_names_tests_that_exist() {
    let page = fs::read_to_string(root().join("crates/hip-wire/tests/CONFORMANCE.md")).unwrap();
    let files = files(&root().join("crates"));
    let tables = page.split("| Section | What is done | Test |\n|---|---|---|\n").skip(1);
    let rows: Vec<_> = tables.flat_map(|it| it.lines().take_while(|it| !it.is_empty())).collect();
    assert!(rows.len() > 100);
    for row in rows {
        for name in row.rsplit('|').nth(1).unwrap().split(',') {
            let name = name.trim().trim_matches('`').split_once("::");
            let (stem, test) = name.unwrap_or_else(|| panic!("no test in {row}"));
            let mut candidates = files.iter().filter(|file| file.ends_with(format!("{stem}.rs")));
            let has_it = |file| fs::read_to_string(file).unwrap().contains(&format!("fn {test}("));
            assert!(candidates.any(has_it), "{stem}::{test}");
        }
    }
}
