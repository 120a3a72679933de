//! Replays the corpus, which has the input of each fault that fuzzing has found.

use std::path::Path;
use std::{fs, panic};

#[test]
fn every_target_passes_its_corpus() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    assert_eq!(
        corpus.read_dir().unwrap().count(),
        hip_fuzz::TARGETS.len(),
        "a folder for each target"
    );
    let mut failed = Vec::new();
    for (name, target) in hip_fuzz::TARGETS {
        let files = corpus.join(name).read_dir().unwrap();
        let inputs: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        assert!(!inputs.is_empty(), "{name} has no inputs");
        for path in inputs {
            let bytes = fs::read(&path).unwrap();
            failed.extend(panic::catch_unwind(|| target(&bytes)).is_err().then_some(path));
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
