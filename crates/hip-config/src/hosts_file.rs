//! Keeping the peers' lines in a hosts file, among lines that are not ours.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;

use crate::files;

/// Ends each of our lines, so that it is known for ours after its peer has gone.
const MARK: &str = "# hipctl hosts";
/// A list of blocked hosts makes this file very large.
const MAX_FILE_LEN: u64 = 64 << 20;

/// Makes `entries` our only lines in the file. Returns whether that has changed it.
pub fn update(path: &Path, entries: &[(IpAddr, &str)]) -> Result<bool> {
    let update = || {
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let old = read(&target)?;
        let new = merge(&old, entries);
        if new == old { Ok(false) } else { files::update(&target, &new, 0o644).map(|()| true) }
    };
    update().map_err(|error| files::cannot_write("hosts file", path, error))
}

/// As bytes, since the C library reads no other encoding than ASCII, and the rest is to stay as it is.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a regular file")),
        _ => files::read_bounded(File::open(path)?, MAX_FILE_LEN)?.to_vec(),
    };
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not plain text; save it as ASCII or UTF-8"));
    }
    Ok(bytes)
}

fn merge(old: &[u8], entries: &[(IpAddr, &str)]) -> Vec<u8> {
    let names: HashSet<&str> = entries.iter().map(|&(_, name)| name).collect();
    let is_ours = |line: &[u8]| {
        let line = String::from_utf8_lossy(line).to_ascii_lowercase();
        let marked = line.trim_end().strip_suffix(MARK);
        let words: Vec<&str> = marked.unwrap_or(&line).split_whitespace().collect();
        let [address, name] = words[..] else { return false };
        // Without the mark it is what `hipctl hosts` prints, which users append by hand.
        address.parse::<IpAddr>().is_ok() && (marked.is_some() || names.contains(name))
    };
    let lines = old.split_inclusive(|&byte| byte == b'\n');
    let mut new: Vec<u8> = lines.filter(|line| !is_ours(line)).flatten().copied().collect();
    for (address, name) in entries {
        if new.last().is_some_and(|&last| last != b'\n') {
            new.push(b'\n');
        }
        new.extend(format!("{address} {name} {MARK}\n").bytes());
    }
    new
}
