//! How the other implementations differ from RFC 7401. docs/internals/interoperability.md has the evidence.
//!
//! A packet of version 1 is translated for reading, while its MAC and signature are checked on the bytes
//! that came. Each parameter is translated back as it is pushed.

mod cutehip;
mod hipv1;
mod hipv1_format;

use crate::{Compat, Dialect};

pub(crate) fn dialect(compat: Compat) -> &'static dyn Dialect {
    match compat {
        Compat::Hipv1 => &hipv1::Hipv1,
        Compat::Cutehip => &cutehip::Cutehip,
    }
}

fn without_leading_zeros(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|&&byte| byte == 0).count()..]
}
