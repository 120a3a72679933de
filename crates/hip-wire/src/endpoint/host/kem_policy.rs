//! Whether a base exchange offers the KEM or insists on it, and what the two hosts' lists come to.

use alloc::vec;
use alloc::vec::Vec;

use crate::codec::packet::{Builder, Packet};
use crate::codec::param::{self, KemList};
use crate::crypto::{Kem, Provider};
use crate::endpoint::config::{KEM_SUPPORT, KemSupport, PostQuantum};
use crate::endpoint::event::Role;
use crate::{DropReason, KemId, Profile};

const OFFERED: KemId = KemId::ML_KEM_768;

/// What holds for one peer.
#[derive(Clone, Copy)]
pub(crate) struct KemPolicy(Option<(Rule, KemSupport)>);

#[derive(Clone, Copy)]
struct Rule {
    offer: Option<&'static dyn Kem>,
    is_required: bool,
    is_pinned: bool,
}

/// The KEM that a base exchange has chosen.
pub(crate) struct KemChoice {
    pub(crate) support: KemSupport,
    pub(crate) algorithm: &'static dyn Kem,
    /// The KEM_LIST parameters of I2 and R2, which the first keys depend on.
    pub(crate) lists: Vec<u8>,
}

impl KemPolicy {
    pub(super) fn new(
        provider: &dyn Provider,
        profile: Profile,
        setting: PostQuantum,
        is_pinned: impl FnOnce() -> bool,
    ) -> Self {
        Self(KEM_SUPPORT.filter(|_| setting != PostQuantum::Off).map(|support| {
            let offer = provider.kem(OFFERED).filter(|_| profile == Profile::default());
            let is_required = setting == PostQuantum::Require;
            (Rule { offer, is_required, is_pinned: offer.is_some() && is_pinned() }, support)
        }))
    }

    pub(crate) fn offers(self) -> bool {
        self.0.is_some_and(|(rule, _)| rule.offer.is_some())
    }

    /// Adds our list to R1 or I2.
    pub(crate) fn offer_in(self, packet: &mut Builder) {
        if self.offers() {
            push_kem_list(packet);
        }
    }

    /// Reads the list in the peer's R1, I2 or R2. `role` is ours. `None` stands for classical keys.
    pub(crate) fn choose(
        self,
        packet: &Packet<'_>,
        role: Role,
    ) -> Result<Option<KemChoice>, DropReason> {
        let Some((rule, support)) = self.0 else { return Ok(None) };
        if let Some(algorithm) = rule.offer
            && let Some(theirs) = packet.get::<KemList>()?.filter(|list| list.0.contains(&OFFERED))
        {
            let mut lists = [param::encode(&our_list()), param::encode(&theirs)];
            if role == Role::Responder {
                lists.reverse();
            }
            return Ok(Some(KemChoice { support, algorithm, lists: lists.concat() }));
        }
        match rule {
            Rule { is_required: true, .. } => Err(DropReason::NoCommonKem),
            Rule { is_pinned: true, .. } => Err(DropReason::KemWithdrawn),
            _ => Ok(None),
        }
    }
}

pub(crate) fn push_kem_list(packet: &mut Builder) {
    packet.push(&our_list());
}

fn our_list() -> KemList {
    KemList(vec![OFFERED])
}
