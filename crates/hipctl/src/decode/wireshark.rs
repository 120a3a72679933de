//! Wireshark's table of ESP security associations, the file `esp_sa`.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hip_wire::{EspSuite, Secret};
use zeroize::Zeroizing;

use super::decoder::{VerifiedSa, count};

/// Also marks a file that we may replace.
const HEADING: &str = "# ESP keys, written by hipctl decode.\n";

pub(super) struct SaTable {
    file: File,
    written: u64,
    left_out: u64,
}

impl SaTable {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let create = || {
            let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
            if file.metadata()?.is_file() {
                let mut start = Vec::new();
                File::open(path)?.take(HEADING.len() as u64).read_to_end(&mut start)?;
                ensure!(
                    start.is_empty() || start == HEADING.as_bytes(),
                    "it exists, and hipctl did not write it; name another file"
                );
                file.set_permissions(PermissionsExt::from_mode(0o600))?;
                file.set_len(0)?;
            }
            file.write_all(HEADING.as_bytes())?;
            Ok(Self { file, written: 0, left_out: 0 })
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn add(&mut self, VerifiedSa { keys }: &VerifiedSa) -> Result<()> {
        let (cipher, mac) = match keys.suite {
            EspSuite::AES128_GCM => ("AES-GCM with 16 octet ICV [RFC4106]", "NULL"),
            EspSuite::AES128_CBC_SHA1 => ("AES-CBC [RFC3602]", "HMAC-SHA-1-96 [RFC2404]"),
            _ if keys.compat.is_some() => {
                ("AES-CBC [RFC3602]", "ANY 256 bit authentication [no checking]")
            }
            EspSuite::AES128_CBC_SHA256 | EspSuite::AES256_CBC_SHA256 => {
                ("AES-CBC [RFC3602]", "HMAC-SHA-256-128 [RFC4868]")
            }
            _ => {
                self.left_out += 1;
                return Ok(());
            }
        };
        let spi = format!("{:#010x}", keys.spi);
        let (cipher_key, mac_key) = (digits(&keys.encryption), digits(&keys.authentication));
        // An SA outlives its addresses, and even their IP version.
        for version in ["IPv4", "IPv6"] {
            let fields = [version, "*", "*", &spi, cipher, &cipher_key, mac, &mac_key];
            let fields = Zeroizing::new(fields.join("\",\""));
            let row = Zeroizing::new(["\"", &fields, "\"\n"].concat());
            self.file.write_all(row.as_bytes()).context("cannot write the table of SAs")?;
        }
        self.written += 1;
        Ok(())
    }

    pub(super) fn warning(&self) -> Option<String> {
        match (self.written, self.left_out) {
            (0, 0) => Some("the table of SAs is empty, since no ESP packet was decrypted".into()),
            (_, 0) => None,
            (_, left_out) => Some(format!(
                "the table leaves out {} with ChaCha20-Poly1305, which Wireshark 4.0 lacks",
                count(left_out, "SA")
            )),
        }
    }
}

fn digits(key: &Secret) -> Zeroizing<String> {
    let mut digits = Zeroizing::new(vec![0; 2 * key.expose().len()]);
    hex::encode_to_slice(key.expose(), &mut digits).expect("the buffer has the right length");
    let prefix = if digits.is_empty() { "" } else { "0x" };
    Zeroizing::new([prefix, str::from_utf8(&digits).expect("digits are ASCII")].concat())
}
