//! Reading small text files, and writing them so that a power cut leaves the old or the new.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

pub(crate) fn read_bounded(file: File, limit: u64) -> io::Result<Vec<u8>> {
    // Sized ahead, so that growing leaves no copy of a key behind.
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {} KiB", limit / 1024)));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or the UTF-16 that Windows marks as such, without the byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let utf16 = |units: &[u8], read: fn([u8; 2]) -> u16| {
        let text = char::decode_utf16(units.as_chunks().0.iter().copied().map(read));
        text.collect::<Result<String, _>>()
            .map_err(|_| io::Error::other("it is damaged UTF-16 text"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(str::to_owned).map_err(|error| {
                let line = rest[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                io::Error::other(format!("line {line} is not UTF-8 text"))
            })
        }
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the missing folders above `path` with mode 0755, whatever the umask.
pub fn create_parent(path: &Path) -> io::Result<()> {
    let folder = parent(path);
    if folder.exists() {
        return Ok(());
    }
    create_parent(folder)?;
    match fs::DirBuilder::new().mode(0o755).create(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755))),
    }
}

/// A file beside `path` that already holds `contents` on disk. It is private until `mode` is set.
pub(crate) fn stage(path: &Path, contents: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(parent(path))?;
    file.write_all(contents)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Replaces a file that holds no secret, in one step.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    stage(path, contents, 0o644)?.persist(path)?;
    sync_parent(path)
}

/// Makes a rename in the folder of `path` last.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}
