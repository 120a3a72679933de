//! The folders that a path leads through, so that its links can be repointed under Landlock.

use std::path::{Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The path, and then each target of a link in turn. The last may be yet to be made.
pub(super) fn chain(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(file.to_owned()), follow).take(MAX_LINKS)
}

/// The folder of a file and of each target. For one that is yet to be made, the nearest above it.
pub(super) fn folders(file: &Path) -> Vec<PathBuf> {
    let folder =
        |file: PathBuf| file.ancestors().skip(1).find(|above| above.is_dir())?.canonicalize().ok();
    chain(file).filter_map(folder).collect()
}

/// Where a link such as `..data` or `current` chooses among the folders beside it, the folder that
/// holds them all. The next version will appear there.
pub(super) fn version_folders(file: &Path) -> Vec<PathBuf> {
    let holder = |link: &Path| {
        let holder = link.parent()?.canonicalize().ok()?;
        let stays_inside = link.canonicalize().ok()?.starts_with(&holder);
        // The root has such links too, as /lib, and would grant everything.
        (stays_inside && holder.parent().is_some()).then_some(holder)
    };
    let mut found = Vec::new();
    for step in chain(file) {
        found
            .extend(step.ancestors().skip(1).filter(|above| above.is_symlink()).filter_map(holder));
    }
    found
}
