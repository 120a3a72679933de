//! The file that holds a host's private key. It is never replaced: the HIT depends on it.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hip_crypto::{Identity, KeyAlgorithm, SystemRandom};
use zeroize::Zeroizing;

use crate::files;

const MAX_FILE_LEN: u64 = 64 * 1024;

pub fn load(path: &Path) -> Result<Identity> {
    let read = || -> Result<Identity> {
        let bytes = Zeroizing::new(files::read_bounded(File::open(path)?, MAX_FILE_LEN)?);
        Ok(Identity::from_pem(&Zeroizing::new(files::decode(&bytes)?))?)
    };
    read().with_context(|| format!("cannot use the identity {}", path.display()))
}

/// Like [`load`], for a key that is to be used: it must be private. `None` if there is no file.
pub fn load_private(path: &Path) -> Result<Option<Identity>> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let identity = load(path)?;
    let (mode, shown) = (path.metadata()?.permissions().mode() & 0o777, path.display());
    ensure!(
        mode & 0o077 == 0,
        "the identity {shown} is readable or writable by others (mode {mode:04o}); run `chmod 600 {shown}`"
    );
    Ok(Some(identity))
}

/// Makes a key, and stores it whole or not at all, with mode 0600.
pub fn create(path: &Path, algorithm: KeyAlgorithm) -> Result<Identity> {
    if path.symlink_metadata().is_ok() {
        bail!(
            "{} already exists, and an identity is never replaced; choose another file",
            path.display()
        );
    }
    let identity = Identity::generate(algorithm, &mut SystemRandom::new()?)?;
    let pem = identity.to_pem()?;
    let store = || -> io::Result<()> {
        files::create_parent(path)?;
        files::stage(path, pem.as_bytes(), 0o600)?.persist_noclobber(path)?;
        files::sync_parent(path)
    };
    store().with_context(|| format!("cannot write the identity {}", path.display()))?;
    Ok(identity)
}
