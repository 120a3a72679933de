//! Private keys as text.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Deref;

use base64ct::{Base64, Encoding};
use pkcs8::der::oid::{AssociatedOid, ObjectIdentifier};
use pkcs8::der::{AnyRef, Decode, Tag, Tagged};
use pkcs8::{EncodePrivateKey, LineEnding, PrivateKeyInfoRef};
use zeroize::Zeroizing;

use super::{EcdsaKey, KeyError, PrivateKey};

/// RFC 5480 §2.1.1.1 and RFC 8017 §A.1. A build without these algorithms still knows their keys.
const P384_OID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");
pub(crate) const RSA_OID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");

/// The text of a private key, which is wiped when dropped and hidden from `Debug`.
pub struct Pem(pub(crate) Zeroizing<String>);

impl Deref for Pem {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pem").finish_non_exhaustive()
    }
}

pub(super) fn encode(key: &PrivateKey) -> Result<Pem, KeyError> {
    match key {
        PrivateKey::Ecdsa(key) => match &**key {
            EcdsaKey::P256(key) => key.to_pkcs8_pem(LineEnding::LF),
            #[cfg(feature = "p384")]
            EcdsaKey::P384(key) => key.to_pkcs8_pem(LineEnding::LF),
        },
        #[cfg(feature = "rsa")]
        PrivateKey::Rsa(key) => key.key.to_pkcs8_pem(LineEnding::LF),
    }
    .map(Pem)
    .map_err(|_| KeyError::Unsupported)
}

pub(super) fn decode(text: &str) -> Result<PrivateKey, KeyError> {
    let (label, body) = find_private_block(text)?;
    match label {
        "PRIVATE KEY" => from_pkcs8(&decode_body(body)?),
        "EC PRIVATE KEY" => from_sec1(&decode_body(body)?),
        "RSA PRIVATE KEY" => from_pkcs1(&decode_body(body)?),
        "ENCRYPTED PRIVATE KEY" => Err(KeyError::Encrypted),
        "OPENSSH PRIVATE KEY" => {
            let kinds = ["ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ssh-rsa"];
            Err(refuse_openssh(&decode_body(body)?, &kinds).unwrap_or(KeyError::Unsupported))
        }
        _ => Err(KeyError::Unsupported),
    }
}

/// `None` if the key is of none of these kinds, so that converting it would not help. The kind is in
/// clear even under a passphrase, after its length.
pub(crate) fn refuse_openssh(key: &[u8], kinds: &[&str]) -> Option<KeyError> {
    let is_named = |kind: &&str| {
        let field = [&[0, 0, 0, kind.len() as u8], kind.as_bytes()].concat();
        key.windows(field.len()).any(|window| window == field)
    };
    kinds.iter().any(is_named).then_some(KeyError::OpenSsh)
}

/// The label and body of the only private key. `openssl ecparam` puts another block before it.
pub(crate) fn find_private_block(text: &str) -> Result<(&str, &str), KeyError> {
    let blocks = text
        .split("-----BEGIN ")
        .skip(1)
        .map(|block| block.split_once("-----").unwrap_or((block, "")));
    let mut private = blocks.clone().filter(|(label, _)| label.ends_with("PRIVATE KEY"));
    match (private.next(), private.next()) {
        (Some((label, rest)), None) => {
            Ok((label, rest.split_once("-----END ").ok_or(KeyError::Truncated)?.0))
        }
        (Some(_), Some(_)) => Err(KeyError::SeveralKeys),
        _ if text.trim().is_empty() => Err(KeyError::Empty),
        _ if blocks
            .clone()
            .any(|(label, _)| label.ends_with("PUBLIC KEY") || label == "CERTIFICATE") =>
        {
            Err(KeyError::PublicOnly)
        }
        _ => Err(KeyError::NoKey),
    }
}

/// Takes any line length and line ending, since editors and pasting change both.
pub(crate) fn decode_body(body: &str) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    if body.contains("Proc-Type:") {
        return Err(KeyError::Encrypted);
    }
    let mut bytes = Zeroizing::new(Vec::with_capacity(body.len()));
    bytes.extend(body.split_whitespace().flat_map(str::bytes));
    let len = Base64::decode_in_place(&mut bytes).map_err(|_| KeyError::Damaged)?.len();
    bytes.truncate(len);
    Ok(bytes)
}

fn from_pkcs8(der: &[u8]) -> Result<PrivateKey, KeyError> {
    let info = PrivateKeyInfoRef::from_der(der).map_err(|_| KeyError::Damaged)?;
    if info.algorithm.oid == RSA_OID {
        return from_pkcs1(info.private_key.as_bytes());
    }
    if info.algorithm.oid == p256::elliptic_curve::ALGORITHM_OID
        && info.algorithm.parameters.is_some_and(|curve| curve.tag() == Tag::Sequence)
    {
        return Err(KeyError::ExplicitCurve);
    }
    let key = match info.algorithm.parameters_oid() {
        Ok(p256::NistP256::OID) => info.try_into().map(EcdsaKey::P256),
        #[cfg(not(feature = "p384"))]
        Ok(P384_OID) => return Err(KeyError::LeftOut),
        #[cfg(feature = "p384")]
        Ok(P384_OID) => info.try_into().map(EcdsaKey::P384),
        _ => return Err(KeyError::Unsupported),
    };
    key.map(|key| PrivateKey::Ecdsa(Box::new(key))).map_err(|_| KeyError::Damaged)
}

#[cfg(feature = "rsa")]
fn from_pkcs1(der: &[u8]) -> Result<PrivateKey, KeyError> {
    Ok(PrivateKey::Rsa(Box::new(super::RsaKey::from_pkcs1(der)?)))
}

#[cfg(not(feature = "rsa"))]
fn from_pkcs1(_: &[u8]) -> Result<PrivateKey, KeyError> {
    Err(KeyError::LeftOut)
}

fn from_sec1(der: &[u8]) -> Result<PrivateKey, KeyError> {
    // The third field is the curve (RFC 5915 §3), and a name would be an OID.
    let curve = Vec::<AnyRef<'_>>::from_der(der).ok().and_then(|fields| fields.get(2).copied());
    if curve
        .and_then(|curve| AnyRef::from_der(curve.value()).ok())
        .is_some_and(|curve| curve.tag() == Tag::Sequence)
    {
        return Err(KeyError::ExplicitCurve);
    }
    let fields = sec1::EcPrivateKey::from_der(der).map_err(|_| KeyError::Damaged)?;
    let key = match fields.parameters.and_then(|parameters| parameters.named_curve()) {
        Some(p256::NistP256::OID) => {
            p256::SecretKey::try_from(fields).map(|key| EcdsaKey::P256(key.into()))
        }
        #[cfg(not(feature = "p384"))]
        Some(P384_OID) => return Err(KeyError::LeftOut),
        #[cfg(feature = "p384")]
        Some(P384_OID) => p384::SecretKey::try_from(fields).map(|key| EcdsaKey::P384(key.into())),
        _ => return Err(KeyError::Unsupported),
    };
    key.map(|key| PrivateKey::Ecdsa(Box::new(key))).map_err(|_| KeyError::Damaged)
}
