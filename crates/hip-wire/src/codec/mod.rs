//! HIP packets and their parameters.

pub mod packet;
pub mod param;
