//! The file that holds a host's private key. It is never replaced: the HIT depends on it.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hip_crypto::{Identity, KeyAlgorithm, KeyError, Pem, SystemRandom};
pub use hip_tunnel::OwnHits;

use crate::{files, os};

const MAX_FILE_LEN: u64 = 64 * 1024;

pub fn load(path: &Path) -> Result<Identity> {
    read(path, Identity::from_pem)
}

/// Like [`load`], for a key that is to be used: it must be private. `None` if there is no file.
pub fn load_private(path: &Path) -> Result<Option<Identity>> {
    read_private(path, Identity::from_pem)
}

pub fn create(path: &Path, algorithm: KeyAlgorithm) -> Result<Identity> {
    ensure_absent(path)?;
    let identity = Identity::generate(algorithm, &mut SystemRandom::new()?)?;
    store(path, &identity.to_pem()?).map(|()| identity)
}

/// The same for keys of version 1.
#[cfg(feature = "compat")]
pub mod v1 {
    use hip_crypto::v1::Identity;

    use super::*;

    pub fn load(path: &Path) -> Result<Identity> {
        read(path, Identity::from_pem)
    }

    pub fn load_private(path: &Path) -> Result<Option<Identity>> {
        read_private(path, Identity::from_pem)
    }

    pub fn create(path: &Path) -> Result<Identity> {
        ensure_absent(path)?;
        let identity = Identity::generate(&mut SystemRandom::new()?)?;
        store(path, &identity.to_pem()?).map(|()| identity)
    }
}

type Parser<T> = fn(&str) -> Result<T, KeyError>;

fn read<T>(path: &Path, parse: Parser<T>) -> Result<T> {
    let read = || -> Result<T> {
        let bytes = files::read_bounded(File::open(path)?, MAX_FILE_LEN)?;
        let key = || Ok(parse(&files::decode(&bytes)?)?);
        key().map_err(|error| crate::key_format::explain(error, &bytes, path))
    };
    read().with_context(|| format!("cannot use the identity {}", path.display()))
}

fn read_private<T>(path: &Path, parse: Parser<T>) -> Result<Option<T>> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let identity = read(path, parse)?;
    let (mode, shown) = (os::mode(&path.metadata()?).unwrap_or(0o600), path.display());
    ensure!(
        mode & 0o077 == 0,
        "the identity {shown} is readable or writable by others (mode {mode:04o}); run `chmod 600 {shown}`"
    );
    Ok(Some(identity))
}

pub fn ensure_absent(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        bail!(
            "{} already exists, and an identity is never replaced; choose another file",
            path.display()
        );
    }
    Ok(())
}

/// Stores a key whole or not at all, with mode 0600.
pub fn store(path: &Path, pem: &Pem) -> Result<()> {
    let store = || -> io::Result<()> {
        files::create_parent(path)?;
        files::stage(path, pem.as_bytes(), 0o600)?.persist_noclobber(path)?;
        files::sync_parent(path)
    };
    store().with_context(|| format!("cannot write the identity {}", path.display()))
}
