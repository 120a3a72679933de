//! Who may talk to whom.

use std::sync::Arc;

use hip_config::Enrolment;
use hip_config::policy::List;

use crate::{Party, Refusal};

#[derive(Default)]
pub(crate) struct Admission {
    pub(crate) list: Arc<List>,
    pub(crate) enrolment: Option<Enrolment>,
}

/// Why two hosts may talk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Subscribed,
    /// The list does not admit the client, and the other host is the enrolment server.
    Enrolling,
}

impl Admission {
    pub(crate) fn check(&self, [a, b]: [Party; 2], date: u64) -> Result<Standing, Refusal> {
        for (client, other) in [(a, b), (b, a)].into_iter().filter(|(party, _)| party.is_client) {
            match self.list.check(client.hit, other.hit, date) {
                Ok(()) => {}
                Err(_) if self.is_enrolment_server(other) => return Ok(Standing::Enrolling),
                Err(denial) => return Err(Refusal::Denied(client.hit, denial)),
            }
        }
        Ok(Standing::Subscribed)
    }

    fn is_enrolment_server(&self, Party { hit, address, is_client }: Party) -> bool {
        let is_it = |server: &Enrolment| server.hit == hit && server.addresses.contains(&address);
        !is_client && self.enrolment.as_ref().is_some_and(is_it)
    }
}
