//! What the data plane needs of the kernel.

pub(crate) mod interface;
pub(crate) mod socket_table;
