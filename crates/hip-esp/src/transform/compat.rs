//! ESP as OpenHIP and cutehip have it. Both leave the sequence number's high half out of the ICV.

use alloc::boxed::Box;

use hip_wire::{Compat, EspSuite, SaKeys};

use super::Transform;
use crate::cbc_hmac::CbcHmac;
use crate::{Error, Layout};

/// RFC 2404.
const SHA1_ICV_LEN: usize = 12;
/// cutehip does not truncate.
const WHOLE_SHA256_LEN: usize = 32;

pub(crate) fn transform(compat: Compat, keys: &SaKeys) -> Result<(Transform, Layout), Error> {
    macro_rules! cbc {
        () => {{
            let mut cbc =
                Box::new(CbcHmac::new(keys.encryption.expose(), keys.authentication.expose())?);
            cbc.high_len = 0;
            cbc
        }};
    }
    let (transform, icv_len) = match (compat, keys.suite) {
        (Compat::Hipv1, EspSuite::AES128_CBC_SHA1) => (Transform::CbcSha1(cbc!()), SHA1_ICV_LEN),
        (Compat::Cutehip, EspSuite::AES128_CBC_SHA256) => {
            (Transform::Cbc128(cbc!()), WHOLE_SHA256_LEN)
        }
        (Compat::Cutehip, EspSuite::AES256_CBC_SHA256) => {
            (Transform::Cbc256(cbc!()), WHOLE_SHA256_LEN)
        }
        _ => return Err(Error::BadKeys),
    };
    Ok((transform, Layout::cbc(icv_len)))
}
