//! Algorithms that the papers measured and that nobody should use. They are for measuring only.

pub(crate) mod curves;
pub(crate) mod dsa;
pub(crate) mod ecc;
pub(crate) mod modp;
pub(crate) mod rsa;

use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;

fn rng() -> UnwrapErr<SysRng> {
    UnwrapErr(SysRng)
}
