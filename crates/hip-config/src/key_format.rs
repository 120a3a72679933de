//! Names the format of a key file that cannot be read, and the command that converts it.

use std::path::Path;

use anyhow::anyhow;
use hip_crypto::KeyError;

use crate::text::Printable;

const SEQUENCE: u8 = 0x30;
const INTEGER: u8 = 2;
/// The start of the OIDs of PKCS#5 and PKCS#12, which name the ciphers of an encrypted key.
const CIPHER_OIDS: [&[u8]; 2] =
    [b"\x2a\x86\x48\x86\xf7\x0d\x01\x05", b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c"];
const SSH_PUBLIC_KEYS: [&[u8]; 5] =
    [b"ssh-", b"ecdsa-sha2-", b"sk-ssh-", b"sk-ecdsa-", b"---- BEGIN SSH2 PUBLIC KEY"];
const USABLE_PUTTY_KEYS: [&[u8]; 4] = [b"ssh-rsa", b"ssh-dss", b"nistp256", b"nistp384"];

/// Replaces `error`, which reading `bytes` gave, if more can be said.
pub(crate) fn explain(error: anyhow::Error, bytes: &[u8], path: &Path) -> anyhow::Error {
    // A name that is unlikely to be taken, since these commands overwrite.
    let (old, new) = (quote(path, ""), quote(path, ".converted"));
    let convert = |format: &str, command: String| {
        anyhow!("{format}; `{command}` writes a copy that can be used")
    };
    match error.downcast_ref::<KeyError>() {
        Some(KeyError::OpenSsh) => convert(
            &error.to_string(),
            format!("install -m 600 {old} {new} && ssh-keygen -p -N '' -m PKCS8 -f {new}"),
        ),
        Some(KeyError::ExplicitCurve) => convert(
            &error.to_string(),
            format!("openssl ec -in {old} -param_enc named_curve -out {new}"),
        ),
        Some(KeyError::Encrypted) => {
            convert("it is protected by a passphrase", format!("openssl pkey -in {old} -out {new}"))
        }
        Some(KeyError::NoKey) | None => match Format::of(bytes) {
            Some(Format::Der) => convert(
                "it is a key in DER form, not PEM",
                format!("openssl pkey -inform DER -in {old} -out {new}"),
            ),
            Some(Format::Pkcs12) => convert(
                "it is a PKCS#12 file",
                format!("openssl pkcs12 -in {old} -nocerts -nodes -out {new}"),
            ),
            Some(Format::Putty) => convert(
                "it is in PuTTY's format",
                format!("puttygen {old} -O private-openssh --new-passphrase /dev/null -o {new}"),
            ),
            Some(Format::PuttyOfOtherKind) => {
                anyhow!("it is in PuTTY's format, and is not ECDSA on P-256 or P-384, or RSA")
            }
            Some(Format::DerPublic) => {
                anyhow!("it holds a public key or a certificate in DER form, and no private key")
            }
            Some(Format::SshPublic) => {
                anyhow!("it is an SSH public key; the private key has the same name without .pub")
            }
            None => error,
        },
        Some(_) => error,
    }
}

enum Format {
    Der,
    DerPublic,
    Pkcs12,
    Putty,
    PuttyOfOtherKind,
    SshPublic,
}

impl Format {
    fn of(bytes: &[u8]) -> Option<Self> {
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
        if text.starts_with(b"PuTTY-User-Key-File-") {
            let kind = text.split(|&byte| byte == b'\n').next()?.trim_ascii_end();
            let is_usable = USABLE_PUTTY_KEYS.iter().any(|usable| kind.ends_with(usable));
            return Some(if is_usable { Self::Putty } else { Self::PuttyOfOtherKind });
        }
        if SSH_PUBLIC_KEYS.iter().any(|start| text.starts_with(start)) {
            return Some(Self::SshPublic);
        }
        let fields = inside_sequence(bytes).filter(|_| str::from_utf8(bytes).is_err())?;
        // A private key and a PKCS#12 file begin with their version.
        match (fields, inside_sequence(fields)) {
            ([INTEGER, 1, 0 | 1, ..], _) => Some(Self::Der),
            ([INTEGER, 1, 3, ..], _) => Some(Self::Pkcs12),
            (_, Some([_, _, oid @ ..]))
                if CIPHER_OIDS.iter().any(|start| oid.starts_with(start)) =>
            {
                Some(Self::Der)
            }
            (_, Some(_)) => Some(Self::DerPublic),
            _ => None,
        }
    }
}

/// What follows the tag and the length.
fn inside_sequence(bytes: &[u8]) -> Option<&[u8]> {
    let [SEQUENCE, len, rest @ ..] = bytes else { return None };
    rest.get(len.saturating_sub(0x80).into()..)
}

/// One word for a shell, which no program takes for an option.
fn quote(path: &Path, suffix: &str) -> String {
    let name = Printable(&path.to_string_lossy()).to_string();
    let name = [if name.starts_with('-') { "./" } else { "" }, &name, suffix].concat();
    if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte)) {
        name
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}
