//! Decides which HIP packets pass, and which ESP flows they open. The cheap checks come first.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hip_config::policy::List;
use hip_config::{Enrolment, Verification};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::{EchoRequestSigned, EchoResponseSigned, EspInfo, HostId, ParamType};
use hip_wire::crypto::{CryptoError, Provider, Random};
use hip_wire::{DropReason, Hit, HitSuite, HostIdentity, Instant, RateLimiter};

use crate::admission::{Admission, Standing};
use crate::challenge::Challenger;
use crate::limit::{self, ClientLimits};
use crate::pairs::Pairs;
use crate::{Change, Flow, Party, Refusal};

/// With room for what a rendezvous or relay server adds.
const MAX_I1_LEN: usize = 192;
const MAX_NONCE_LEN: usize = 64;
/// How many keys are kept of hosts that have no pair yet.
const SPARE_KEYS: usize = 512;

pub struct Inspector {
    provider: Box<dyn Provider>,
    verification: Verification,
    admission: Admission,
    challenger: Challenger,
    limit: ClientLimits,
    enrolling_limit: RateLimiter,
    keys: BTreeMap<Hit, HostIdentity>,
    pairs: Pairs,
}

#[derive(Clone, Copy)]
pub struct Time {
    pub now: Instant,
    /// In seconds since 1970, for subscriptions' expiry alone.
    pub date: u64,
}

/// The source or the destination of a packet.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub address: IpAddr,
    pub is_client: bool,
}

/// A packet that is to be forwarded.
#[derive(Debug)]
pub struct Accepted {
    /// Its checksum is not computed yet.
    pub packet: Vec<u8>,
    /// It probes the path MTU, and so must arrive whole or not at all.
    pub is_probe: bool,
}

impl Inspector {
    /// It admits nobody until it has a list.
    pub fn new(
        provider: impl Provider + 'static,
        random: &mut dyn Random,
    ) -> Result<Self, CryptoError> {
        let hash = provider.hash(HitSuite::RSA_SHA256).ok_or(CryptoError::Unsupported)?;
        Ok(Self {
            provider: Box::new(provider),
            verification: Verification::Challenge,
            admission: Admission::default(),
            challenger: Challenger::new(hash, random),
            limit: ClientLimits::new(),
            enrolling_limit: limit::ENROLLING,
            keys: BTreeMap::new(),
            pairs: Pairs::default(),
        })
    }

    pub fn set_verification(&mut self, verification: Verification) {
        self.verification = verification;
    }

    /// Flows to an earlier server stay open until the next sweep.
    pub fn set_enrolment(&mut self, enrolment: Option<Enrolment>) {
        self.admission.enrolment = enrolment;
    }

    /// How many open flows are those of hosts that have yet to join.
    pub fn enrolling_flows(&self) -> usize {
        self.pairs.enrolling_flows()
    }

    pub fn list(&self) -> &List {
        &self.admission.list
    }

    /// Flows that the new list does not admit stay open until the next sweep.
    pub fn set_list(&mut self, list: Arc<List>) {
        self.admission.list = list;
    }

    /// `sides` are the source and the destination. Apply [`Inspector::take_changes`] before you forward
    /// the packet, since its receiver may send ESP at once.
    pub fn inspect(
        &mut self,
        time: Time,
        sides: [Side; 2],
        packet: &Packet<'_>,
    ) -> Result<Accepted, Refusal> {
        let (kind, now) = (packet.kind(), time.now);
        if packet.version() != 2 {
            return Err(DropReason::UnsupportedVersion(packet.version()).into());
        }
        kind.name().ok_or(DropReason::UnknownPacketType)?;
        let parties = [(sides[0], packet.sender()), (sides[1], packet.receiver())]
            .map(|(Side { address, is_client }, hit)| Party { hit, address, is_client });
        if packet.sender() == packet.receiver() {
            return Err(DropReason::OwnHit.into());
        }
        let standing = self.admission.check(parties, time.date)?;
        let client = if parties[0].is_client { parties[0] } else { parties[1] };
        if !self.limit.allows(now, client.address, parties[0].is_client)
            || (standing == Standing::Enrolling && !self.enrolling_limit.allows(now))
        {
            return Err(DropReason::RateLimited.into());
        }
        self.authenticate(packet)?;
        self.learn(now, parties, standing, packet)?;

        let is_probe = kind == PacketType::UPDATE
            && !packet.has(ParamType::HOST_ID)
            && packet.get()?.is_some_and(|EchoRequestSigned(echo)| echo.len() > MAX_NONCE_LEN);
        let needs_challenge = match kind {
            _ if self.verification < Verification::Challenge || is_probe => false,
            PacketType::R1 | PacketType::I2 => true,
            PacketType::UPDATE => {
                !self.pairs.get(parties).is_some_and(|pair| pair.is_receiver_verified(parties))
            }
            _ => false,
        };
        let challenged =
            needs_challenge.then(|| self.challenger.issue(now, packet, parties)).flatten();
        Ok(Accepted { packet: challenged.unwrap_or_else(|| packet.bytes().to_vec()), is_probe })
    }

    pub fn note_traffic(&mut self, now: Instant, flow: Flow) {
        let parties = [flow.sender, flow.receiver];
        self.pairs.change(parties, |pair| pair.note_traffic(now, parties));
    }

    /// Closes the flows that have been idle for `idle`, and those that the list no longer admits. A host
    /// that has enrolled keeps its paths, and loses their limits.
    pub fn sweep(&mut self, Time { now, date }: Time, idle: Duration) {
        let standing = |parties| self.admission.check(parties, date).ok();
        self.pairs.change_all(now, |pair| pair.expire(now, idle, standing));
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.pairs.take_changes()
    }

    fn authenticate(&mut self, packet: &Packet<'_>) -> Result<(), Refusal> {
        if packet.kind() == PacketType::I1 {
            return (packet.bytes().len() <= MAX_I1_LEN).then_some(()).ok_or(Refusal::LongI1);
        }
        let host_id = packet.get::<HostId<'_>>()?.map(HostIdentity::from);
        host_id.iter().try_for_each(|key| packet.verify_sender(&*self.provider, key))?;
        if self.verification < Verification::Signatures {
            return Ok(());
        }
        if host_id.is_none() && packet.kind() == PacketType::I2 {
            return Err(Refusal::EncryptedIdentity);
        }
        let key =
            host_id.as_ref().or(self.keys.get(&packet.sender())).ok_or(Refusal::UnknownKey)?;
        packet.verify_signature(&*self.provider, key)?;
        if self.keys.len() >= 2 * self.pairs.len() + SPARE_KEYS {
            let in_use: BTreeSet<Hit> = self.pairs.hosts().collect();
            self.keys.retain(|hit, _| in_use.contains(hit));
        }
        self.keys.extend(host_id.map(|key| (packet.sender(), key)));
        Ok(())
    }

    /// Each parameter that is read here sorts before the signature, which therefore covers it.
    fn learn(
        &mut self,
        now: Instant,
        parties: [Party; 2],
        standing: Standing,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        match packet.kind() {
            PacketType::I2 | PacketType::R2 | PacketType::UPDATE => {
                let Some(info) = packet.get::<EspInfo>()? else { return Ok(()) };
                let proof = match self.verification {
                    Verification::Challenge => self.challenger.answered(now, packet, parties),
                    _ => Some(self.challenger.stamp(now)),
                };
                proof.map(|_| self.pairs.reserve(parties, standing)).transpose()?;
                self.pairs.change(parties, |pair| pair.learn(now, parties, standing, info, proof));
            }
            PacketType::CLOSE => {
                let EchoRequestSigned(nonce) = packet.require()?;
                self.pairs.change(parties, |pair| pair.note_close(parties, truncated(nonce)));
            }
            PacketType::CLOSE_ACK => {
                let EchoResponseSigned(nonce) = packet.require()?;
                self.pairs.change(parties, |pair| pair.note_close_ack(parties, truncated(nonce)));
            }
            _ => {}
        }
        Ok(())
    }
}

fn truncated(nonce: &[u8]) -> &[u8] {
    &nonce[..nonce.len().min(MAX_NONCE_LEN)]
}
