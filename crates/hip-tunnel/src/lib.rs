//! The data path of the Host Identity Protocol, without I/O.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod ip;
