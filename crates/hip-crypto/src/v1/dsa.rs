//! DSA with 1024 and 160 bits, in the formats of RFC 2536.

use alloc::vec;
use alloc::vec::Vec;

use crypto_bigint::BoxedUint;
use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
pub(super) use dsa::SigningKey;
use dsa::signature::hazmat::PrehashVerifier;
use dsa::{Components, Signature, VerifyingKey};
use hip_wire::crypto::CryptoError;
use pkcs8::PrivateKeyInfoRef;
use pkcs8::der::Decode;
use pkcs8::der::asn1::UintRef;
use sha1::{Digest, Sha1};

use crate::KeyError;

/// T, which stands for 64 + 8 T bytes.
const SIZE_CODE: u8 = 8;
const LONG: usize = 128;
const SHORT: usize = 20;

/// The numbers have no leading zeros.
pub(super) fn from_parts([p, q, g]: [&[u8]; 3], x: &[u8]) -> Option<SigningKey> {
    let (components, x) = (components(p, q, g)?, number(x, SHORT)?);
    let field = BoxedMontyParams::new_vartime(components.p().clone());
    let y = BoxedMontyForm::new(number(g, LONG)?, &field).pow(&x).retrieve();
    SigningKey::from_components(VerifyingKey::from_components(components, y).ok()?, x).ok()
}

/// RFC 3279 §2.3.2.
pub(super) fn from_pkcs8(info: PrivateKeyInfoRef<'_>) -> Option<SigningKey> {
    info.algorithm.assert_algorithm_oid(dsa::OID).ok()?;
    let parameters: Vec<UintRef<'_>> = info.algorithm.parameters?.decode_as().ok()?;
    let parameters: [UintRef<'_>; 3] = parameters.try_into().ok()?;
    let x = UintRef::from_der(info.private_key.as_bytes()).ok()?;
    from_parts(parameters.map(|number| number.as_bytes()), x.as_bytes())
}

/// OpenSSL's own form: a sequence of the version, p, q, g, y and x.
pub(super) fn from_traditional(der: &[u8]) -> Result<SigningKey, KeyError> {
    let numbers = Vec::<UintRef<'_>>::from_der(der).ok().and_then(|all| all.try_into().ok());
    let numbers: [UintRef<'_>; 6] = numbers.ok_or(KeyError::Damaged)?;
    let [_, p, q, g, y, x] = numbers.map(|number| number.as_bytes());
    let key = from_parts([p, q, g], x).ok_or(KeyError::UnsupportedForV1)?;
    // A damaged x would otherwise give another HIT without a word.
    let is_whole = number(y, LONG).is_some_and(|y| y == **key.verifying_key().y());
    is_whole.then_some(key).ok_or(KeyError::Damaged)
}

pub(super) fn public_field(key: &SigningKey) -> Vec<u8> {
    let (y, components) = (key.verifying_key().y(), key.verifying_key().components());
    encode(&[(components.q(), SHORT), (components.p(), LONG), (components.g(), LONG), (y, LONG)])
}

pub(super) fn sign(key: &SigningKey, message: &[u8]) -> Option<Vec<u8>> {
    let signature = key.sign_prehashed_rfc6979::<Sha1>(&Sha1::digest(message)).ok()?;
    Some(encode(&[(signature.r(), SHORT), (signature.s(), SHORT)]))
}

pub(super) fn verify(
    public_field: &[u8],
    message: &[u8],
    signature: &[u8],
) -> Result<(), CryptoError> {
    let [q, p, g, y] =
        decode(public_field, [SHORT, LONG, LONG, LONG]).ok_or(CryptoError::Unsupported)?;
    let check = || {
        let components = components(p, q, g).filter(|_| y < p)?;
        let key = VerifyingKey::from_components(components, number(y, LONG)?).ok()?;
        let [r, s] = decode(signature, [SHORT; 2])?.map(|half| number(half, SHORT));
        key.verify_prehash(&Sha1::digest(message), &Signature::from_components(r?, s?)?).ok()
    };
    check().ok_or(CryptoError::InvalidSignature)
}

/// The dsa crate trusts the numbers to have their full size.
fn components(p: &[u8], q: &[u8], g: &[u8]) -> Option<Components> {
    let is_full =
        |number: &[u8], len| number.len() == len && number[0] >= 0x80 && number[len - 1] & 1 == 1;
    (is_full(p, LONG) && is_full(q, SHORT)).then_some(())?;
    Components::from_components(number(p, LONG)?, number(q, SHORT)?, number(g, LONG)?).ok()
}

fn number(bytes: &[u8], len: usize) -> Option<BoxedUint> {
    BoxedUint::from_be_slice(bytes, 8 * len as u32).ok()
}

fn encode(numbers: &[(&BoxedUint, usize)]) -> Vec<u8> {
    let mut encoded = vec![SIZE_CODE];
    for &(number, len) in numbers {
        let bytes = number.to_be_bytes();
        encoded.extend(&bytes[bytes.len() - len..]);
    }
    encoded
}

fn decode<const N: usize>(encoded: &[u8], lengths: [usize; N]) -> Option<[&[u8]; N]> {
    let mut rest = encoded
        .strip_prefix(&[SIZE_CODE])
        .filter(|rest| rest.len() == lengths.iter().sum::<usize>())?;
    Some(lengths.map(|len| rest.split_off(..len).unwrap_or_default()))
}
