//! Reading small text files, and writing them so that a power cut leaves the old or the new.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::os;

/// A pipe has no known length. No file with a key is longer than this.
const PIPE_BUFFER_LEN: u64 = 1 << 20;
/// Begins the name of each file that is being written.
const STAGED_PREFIX: &str = ".hipd-staged-";

/// Reads UTF-8, or UTF-16 that has a byte-order mark, and leaves no copy of it in memory.
pub(crate) fn read_text(file: File, limit: u64) -> io::Result<Zeroizing<String>> {
    decode(&read_bounded(file, limit)?)
}

pub(crate) fn decode(bytes: &[u8]) -> io::Result<Zeroizing<String>> {
    let (text, is_damaged) = decode_lossy(bytes);
    if is_damaged {
        let intact = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = intact.split('\n').count();
        return Err(io::Error::other(format!("line {line} is not UTF-8 text")));
    }
    Ok(text)
}

/// Like [`read_text`], but a damaged character becomes U+FFFD.
pub fn read_text_lossy(file: File, limit: u64) -> io::Result<Zeroizing<String>> {
    Ok(decode_lossy(&read_bounded(file, limit)?).0)
}

pub(crate) fn read_bounded(file: File, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    let metadata = file.metadata()?;
    let expected = if metadata.is_file() { metadata.len() } else { PIPE_BUFFER_LEN };
    // Sized ahead, so that growing leaves no copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(expected.min(limit) as usize + 1));
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("it is larger than {} KiB", limit / 1024);
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Also tells whether a character was damaged.
fn decode_lossy(bytes: &[u8]) -> (Zeroizing<String>, bool) {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let capacity = decoder.max_utf8_buffer_length(bytes.len()).expect("the length is bounded");
    let mut text = Zeroizing::new(String::with_capacity(capacity));
    let (_, _, is_damaged) = decoder.decode_to_string(bytes, &mut text, true);
    (text, is_damaged)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The path of a file that belongs to another, and lies beside it.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Makes the missing folders above `path` with mode 0755, whatever the umask.
pub fn create_parent(path: &Path) -> io::Result<()> {
    let folder = parent(path);
    if folder.exists() {
        return Ok(());
    }
    create_parent(folder)?;
    match os::create_folder(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// A file beside `path` that already holds `contents` on disk. It is private until `mode` is set.
pub(crate) fn stage(path: &Path, contents: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    remove_abandoned(parent(path));
    let mut file = create_locked(parent(path))?;
    file.write_all(contents)?;
    os::set_mode(file.as_file(), mode)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// The lock tells other writers that the file is in use, and ends with our process.
fn create_locked(folder: &Path) -> io::Result<NamedTempFile> {
    loop {
        let file = NamedTempFile::with_prefix_in(STAGED_PREFIX, folder)?;
        // Where nothing can be locked, nothing is taken for abandoned either.
        file.as_file().lock().ok();
        // Another writer may have removed it before we had the lock.
        if file.path().try_exists()? {
            return Ok(file);
        }
    }
}

/// Removes the staged files of writers that were killed. One of them may hold a private key.
fn remove_abandoned(folder: &Path) {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let staged = entries.filter(|it| it.file_name().to_string_lossy().starts_with(STAGED_PREFIX));
    for path in staged.map(|entry| entry.path()) {
        if let Ok(file) = os::open_warily(&path)
            && file.try_lock().is_ok()
        {
            fs::remove_file(path).ok();
        }
    }
}

/// Fails if [`replace`] would, and changes nothing.
pub(crate) fn check_replaceable(path: &Path) -> io::Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    stage(&target, b"\n", 0o600).map(drop).or_else(|error| open_in_place(&target, error).map(drop))
}

/// Replaces a file that holds no secret, in one step. A link to it stays a link.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    install(&target, contents, stage(&target, contents, 0o644))
}

/// Replaces a private file in one step. It need not outlast a power cut.
pub(crate) fn replace_unsynced(
    path: &Path,
    write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    remove_abandoned(parent(path));
    let mut out = io::BufWriter::new(create_locked(parent(path))?);
    write(&mut out)?;
    out.into_inner()?.persist(path)?;
    Ok(())
}

/// Replaces a file in one step, with its mode and owner. A new one gets `mode`.
pub(crate) fn update(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let old = path.metadata().ok();
    let staged = stage(path, contents, old.as_ref().and_then(os::mode).unwrap_or(mode));
    if let (Ok(staged), Some(old)) = (&staged, old) {
        // Only root can give a file away; anyone else becomes its owner.
        os::copy_owner(&old, staged.as_file()).ok();
    }
    install(path, contents, staged)
}

fn install(path: &Path, contents: &[u8], staged: io::Result<NamedTempFile>) -> io::Result<()> {
    match staged.and_then(|staged| Ok(staged.persist(path)?)) {
        Ok(_) => sync_parent(path),
        Err(error) => overwrite(&open_in_place(path, error)?, contents),
    }
}

/// A bind mount cannot be renamed over, and its folder may take no new file. It is written in place.
fn open_in_place(path: &Path, error: io::Error) -> io::Result<File> {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    match error.kind() {
        ResourceBusy | ReadOnlyFilesystem | PermissionDenied if path.is_file() => {
            File::options().write(true).open(path)
        }
        _ => Err(error),
    }
}

/// The file grows first, so that a full disk leaves the old contents.
fn overwrite(mut file: &File, contents: &[u8]) -> io::Result<()> {
    let old_len = file.metadata()?.len();
    let (head, tail) = contents.split_at(old_len.min(contents.len() as u64) as usize);
    file.seek(SeekFrom::Start(old_len))?;
    file.write_all(tail).inspect_err(|_| _ = file.set_len(old_len))?;
    file.rewind()?;
    file.write_all(head)?;
    file.set_len(contents.len() as u64)?;
    file.sync_all()
}

/// Makes a rename in the folder of `path` durable.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    os::sync_folder(parent(path))
}

pub(crate) fn cannot_write(kind: &str, path: &Path, error: io::Error) -> anyhow::Error {
    let remedy =
        if error.kind() == ErrorKind::PermissionDenied { "; run this with sudo" } else { "" };
    anyhow!("cannot write the {kind} {}: {error}{remedy}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_removes_what_a_killed_writer_left_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let [path, foreign] = ["file", ".tmp123456"].map(|name| folder.path().join(name));
        fs::write(&foreign, "").unwrap();
        let in_use = stage(&path, b"under way", 0o600).unwrap();
        let (file, abandoned) = stage(&path, b"a private key", 0o600).unwrap().keep().unwrap();
        drop(file);

        replace(&path, b"new").unwrap();
        assert_eq!([&abandoned, in_use.path(), &foreign].map(Path::exists), [false, true, true]);
    }

    #[test]
    fn writers_in_one_folder_leave_each_other_alone() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let path = folder.path().join(writer.to_string());
                scope.spawn(move || (0..50).for_each(|_| replace(&path, b"new").unwrap()));
            }
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    }
}
