//! What only the signer knows: its invitations, and who has been taken out.

use anyhow::{Context, Result, ensure};
use hip_wire::Hit;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::directory::Version;
use super::message::Refusal;
use super::serde_hit;
use super::token::Secret;

const MAX_INVITATIONS: usize = 1024;
const MAX_FORMER_MEMBERS: usize = 65_536;
const MAX_SIGNED: usize = 1024;
const ID_LEN: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The oldest first, in both.
    pub(super) invitations: Vec<Invitation>,
    former: Vec<FormerMember>,
    /// The latest directories that we have signed, the oldest first.
    signed: Vec<Version>,
    /// The serial number of the last directory that we had to fetch from a member.
    recovered: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Invitation {
    /// Of the secret, in hexadecimal.
    pub(super) hash: String,
    pub(super) name: Option<String>,
    pub(super) groups: Vec<String>,
    pub(super) uses: u32,
    pub(super) expires: u64,
    /// How many seconds each host stays a member.
    pub(super) member_for: Option<u64>,
    /// The directory's, when the invitation was made.
    pub(super) serial: u64,
    pub(super) is_revoked: bool,
    pub(super) used_by: Vec<User>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct User(#[serde(with = "serde_hit")] pub(super) Hit);

#[derive(Clone, Serialize, Deserialize)]
struct FormerMember {
    #[serde(with = "serde_hit")]
    hit: Hit,
    /// Of the first directory without it.
    serial: u64,
    reason: Refusal,
}

pub(super) fn hash(secret: &Secret) -> String {
    hex::encode(Sha256::digest(**secret))
}

impl Invitation {
    pub(super) fn id(&self) -> &str {
        self.hash.get(..ID_LEN).unwrap_or_default()
    }

    pub(super) fn uses_left(&self) -> u32 {
        self.uses.saturating_sub(self.used_by.len() as u32)
    }

    /// Why a further host cannot use it.
    pub(super) fn refusal(&self, date: u64) -> Option<Refusal> {
        match self.uses_left() {
            _ if self.is_revoked => Some(Refusal::TokenRevoked),
            0 => Some(Refusal::TokenUsedUp),
            _ => (self.expires <= date).then_some(Refusal::TokenExpired),
        }
    }
}

impl Ledger {
    /// A full ledger forgets its oldest invitation that is of no more use.
    pub(super) fn add(&mut self, invitation: Invitation, date: u64) -> Result<()> {
        if self.invitations.len() >= MAX_INVITATIONS {
            let spent = self.invitations.iter().position(|it| it.refusal(date).is_some());
            let full = || format!("{MAX_INVITATIONS} invitations are open; revoke some");
            self.invitations.remove(spent.with_context(full)?);
        }
        ensure!(invitation.uses > 0, "an invitation has at least one use");
        self.invitations.push(invitation);
        Ok(())
    }

    /// Counts a use. A host whose join was cut off gets the same use again.
    pub(super) fn redeem(
        &mut self,
        secret: &Secret,
        host: Hit,
        date: u64,
    ) -> Result<&Invitation, Refusal> {
        let hash = hash(secret);
        let former = self.former.iter().find(|former| former.hit == host);
        let is_it = |it: &&mut Invitation| it.hash.as_bytes().ct_eq(hash.as_bytes()).into();
        let invitation = self.invitations.iter_mut().find(is_it).ok_or(Refusal::UnknownToken)?;
        let is_repeat = invitation.used_by.contains(&User(host));
        // Vouchers are printed ahead, so the next one is older than the end of the last.
        let is_next_voucher = invitation.member_for.is_some()
            && !is_repeat
            && former.is_some_and(|it| matches!(it.reason, Refusal::Expired | Refusal::Left));
        // Only a later invitation lets it back in. Otherwise, leaving would undo a change of its groups.
        if let Some(former) = former.filter(|it| invitation.serial < it.serial && !is_next_voucher)
        {
            return Err(former.reason);
        }
        match invitation.refusal(date) {
            Some(Refusal::TokenUsedUp) if is_repeat && date < invitation.expires => {}
            Some(refusal) => return Err(refusal),
            None if is_repeat => {}
            None => invitation.used_by.push(User(host)),
        }
        if is_next_voucher {
            // So that a join that is cut off can be repeated.
            self.former.retain(|former| former.hit != host);
        }
        Ok(invitation)
    }

    pub(super) fn has_redeemed(&self, secret: &Secret, host: Hit) -> bool {
        let hash = hash(secret);
        let is_it = |it: &&Invitation| it.hash.as_bytes().ct_eq(hash.as_bytes()).into();
        self.invitations.iter().find(is_it).is_some_and(|it| it.used_by.contains(&User(host)))
    }

    pub(super) fn note_signed(&mut self, version: Version) {
        self.signed.drain(..self.signed.len().saturating_sub(MAX_SIGNED - 1));
        self.signed.push(version);
    }

    /// Whether a directory would be one that we have signed and forgotten, as after a restore.
    pub(super) fn has_lost(&self, version: Version) -> bool {
        let oldest = self.signed.first().map_or(0, |it| it.serial);
        version.serial > self.recovered.max(oldest) && !self.signed.contains(&version)
    }

    /// It knows of neither the uses nor the removals that the lost directory has.
    pub(super) fn note_recovery(&mut self, serial: u64) {
        self.recovered = serial;
        self.invitations.iter_mut().for_each(|it| it.is_revoked = true);
    }

    pub(super) fn note_end(&mut self, hit: Hit, serial: u64, reason: Refusal) {
        self.former.retain(|former| former.hit != hit);
        self.former.drain(..self.former.len().saturating_sub(MAX_FORMER_MEMBERS - 1));
        self.former.push(FormerMember { hit, serial, reason });
    }

    /// Why a host is no member.
    pub(super) fn reason(&self, hit: Hit) -> Refusal {
        self.former.iter().find(|it| it.hit == hit).map_or(Refusal::NotMember, |it| it.reason)
    }
}
