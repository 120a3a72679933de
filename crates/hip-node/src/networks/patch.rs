//! The difference between two directories. It needs no trust, since the result's signature is checked.

use serde::{Deserialize, Serialize};

use super::directory::Directory;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Patch {
    /// The serial number to which it applies.
    pub(super) from: u64,
    edits: Vec<Edit>,
}

/// Copies so many bytes of the old directory, skips so many, and inserts others.
#[derive(Clone, Serialize, Deserialize)]
struct Edit {
    keep: u32,
    skip: u32,
    insert: Vec<u8>,
}

impl Patch {
    pub(super) fn between(old: &Directory, new: &Directory) -> Self {
        let (mut edits, mut unchanged) = (Vec::new(), 0);
        for (a, b) in old.sections().into_iter().zip(new.sections()) {
            let (a, b) = (&old.bytes()[a], &new.bytes()[b]);
            let head = a.iter().zip(b).take_while(|(a, b)| a == b).count();
            let ends = a[head..].iter().rev().zip(b[head..].iter().rev());
            let tail = ends.take_while(|(a, b)| a == b).count();
            let (keep, skip) = ((unchanged + head) as u32, (a.len() - head - tail) as u32);
            edits.push(Edit { keep, skip, insert: b[head..b.len() - tail].into() });
            unchanged = tail;
        }
        Self { from: old.serial, edits }
    }

    pub(super) fn inserted_len(&self) -> usize {
        self.edits.iter().map(|edit| edit.insert.len()).sum()
    }

    pub(super) fn apply(&self, mut old: &[u8]) -> Option<Vec<u8>> {
        let mut new = Vec::with_capacity(old.len() + self.inserted_len());
        for Edit { keep, skip, insert } in &self.edits {
            new.extend(old.split_off(..*keep as usize)?);
            old.split_off(..*skip as usize)?;
            new.extend(insert);
        }
        new.extend(old);
        Some(new)
    }
}
