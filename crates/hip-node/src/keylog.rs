//! The log of Diffie-Hellman secrets, with which a capture can be decrypted.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use hip_wire::{Hit, Secret};
use zeroize::Zeroizing;

pub(crate) const WARNING: &str = "THE KEY LOG IS ON: whoever reads it can decrypt this host's traffic; remove `keylog` when done";

pub(crate) struct KeyLog(File);

impl KeyLog {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || -> io::Result<File> {
            hip_config::create_parent(path)?;
            let mut options = OpenOptions::new();
            #[cfg(unix)]
            options.mode(0o600);
            let file = options.append(true).create(true).open(path)?;
            #[cfg(unix)]
            if file.metadata().map(|it| it.is_file() && it.permissions().mode() & 0o077 != 0)? {
                file.set_permissions(PermissionsExt::from_mode(0o600))?;
            }
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot open the key log {}", path.display()))?;
        tracing::warn!("{WARNING}");
        Ok(Self(file))
    }

    pub(crate) fn write(&mut self, initiator: Hit, responder: Hit, kij: &Secret) -> io::Result<()> {
        let mut digits = Zeroizing::new(vec![0; 2 * kij.expose().len()]);
        hex::encode_to_slice(kij.expose(), &mut digits).map_err(|_| io::ErrorKind::InvalidInput)?;
        let start =
            format!(r#"{{"initiator": "{initiator}", "responder": "{responder}", "kij": ""#);
        self.0.write_all(&Zeroizing::new([start.as_bytes(), &digits, b"\"}\n"].concat()))
    }
}
