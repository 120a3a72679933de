//! The state of a rendezvous or relay server (RFC 8003, RFC 8004, RFC 9028).

mod grant;
mod registrar;
mod registry;

pub(super) use self::grant::Grant;
pub(super) use self::registrar::{Registrar, RegistrationRequest};
pub(super) use self::registry::Registry;
