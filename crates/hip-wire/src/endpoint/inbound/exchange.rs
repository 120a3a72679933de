//! Admission of I1 and I2 (RFC 7401 §6.7, §6.9). The cheap checks come before the expensive ones.

use core::net::Ipv6Addr;

use crate::codec::packet::Packet;
use crate::codec::param::DhGroupList;
use crate::endpoint::associations::Associations;
use crate::endpoint::defence::{Account, HostClass, RemoteHost};
use crate::endpoint::handshake::{Proposal, R1Pool, Solved, Variant, fingerprint};
use crate::endpoint::host::{Host, KemPolicy};
use crate::endpoint::session::{Agreement, CachedR2, Session};
use crate::endpoint::{Accept, Event, notify};
use crate::{DropReason, Hit, Path};

pub(super) fn handle_i1(
    host: &mut Host,
    associations: &Associations,
    r1_pool: &mut R1Pool,
    i1: &Packet<'_>,
    path: Path,
) -> Result<(), DropReason> {
    let (initiator, profile) = (i1.sender(), i1.profile());
    let DhGroupList(offered) = i1.require()?;
    // When both hosts begin, the greater HIT becomes the Responder (§6.7).
    if host.crypto.hit_in(profile) < initiator
        && associations.get(initiator).is_some_and(|it| it.dial().has_fresh_i1(host.now))
    {
        return Err(DropReason::Crossing);
    }
    let (sender, nonce) = (classify(host, associations, initiator, path), i1.get()?);
    // Most exchanges on a long path have such a copy, so it does not count as a drop.
    if host.defence.has_answered(host.now, sender, nonce) {
        return Ok(());
    }
    host.defence.admit_r1(&host.config, host.now, host.crypto.hash(), sender, nonce)?;

    let groups = profile.dh_groups(&host.config.dh_groups);
    let group = groups.iter().copied().find(|group| offered.contains(group)).unwrap_or(groups[0]);
    let difficulty = difficulty_for(host, associations, sender);
    let offers_kem = kem_policy(host, associations, i1).offers();
    let variant = Variant { profile, group, transport: path.transport, difficulty, offers_kem };
    let r1 =
        r1_pool.issue(host, (initiator, sender.address), nonce.unwrap_or_default(), variant)?;
    host.events.send(initiator, path, &r1);
    Ok(())
}

pub(super) fn handle_i2(
    host: &mut Host,
    associations: &mut Associations,
    r1_pool: &mut R1Pool,
    i2: &Packet<'_>,
    path: Path,
) -> Result<(), DropReason> {
    let (peer, address) = (i2.sender(), path.origin().ip());
    r1_pool.expire(host);
    let solved = r1_pool.verify(host, i2, address).inspect_err(|&reason| {
        if reason == DropReason::BadSolution {
            associations.revoke_trust(host.now, peer, address);
        }
    })?;
    // Keys are never installed twice, because that would repeat ESP's nonces.
    if solved.serial <= associations.spent_serial(peer) {
        let cached = associations.session(peer).and_then(Session::cached_r2);
        if let Some(cached) = cached.filter(|it| it.i2_fingerprint == fingerprint(host, i2)) {
            host.events.send(peer, path, &cached.r2);
        }
        return Err(DropReason::Replayed);
    }
    if i2.receiver() < peer && associations.get(peer).is_some_and(|it| it.dial().awaits_r2()) {
        return Err(DropReason::Crossing);
    }
    let sender = classify(host, associations, peer, path);
    if !r1_pool.is_acceptable(host.now, &solved, difficulty_for(host, associations, sender)) {
        return Err(DropReason::StalePuzzle);
    }

    let validated = validate_i2(host, associations, r1_pool, i2, path, &solved);
    let (agreement, peer_spi, cached_r2) = validated.inspect_err(|&reason| {
        host.events.push(Event::Refused { peer, path, reason });
        notify::report_refusal(host, i2, path, reason);
    })?;

    let is_guest = !associations.peers().contains(peer);
    associations.insert_and_update(host, peer, |association, host| {
        let session = Session::open(host, agreement, peer_spi, Some(cached_r2))?;
        // The inbound keys must be in place before R2 invites data.
        association.establish(host, session, i2);
        association.set_guest_source(host, is_guest.then_some(address.into()));
        let was_easy = solved.difficulty < host.defence.difficulty(&host.config, host.now);
        let is_trusted_guest = is_guest && was_easy && sender.is_trusted();
        host.defence.note_exchange(&host.config, host.now, sender, is_trusted_guest);
        Ok(())
    })
}

fn validate_i2(
    host: &mut Host,
    associations: &mut Associations,
    r1_pool: &mut R1Pool,
    i2: &Packet<'_>,
    path: Path,
    solved: &Solved,
) -> Result<(Agreement, u32, CachedR2), DropReason> {
    let (now, peer, address) = (host.now, i2.sender(), path.origin().ip());
    admit(host, associations, peer, path)?;
    associations.update(host, peer, |it, host| it.admit_takeover(host, path)).transpose()?;
    let kem_policy = kem_policy(host, associations, i2);
    let proposal = Proposal::read(host, i2, path, solved, kem_policy)
        .inspect_err(|_| associations.revoke_trust(now, peer, address))?;

    let is_known = associations.peers().is_known(peer);
    host.defence.admit_work(now, Account::Source { source: address.into(), is_known })?;
    host.defence.note_i2(now);
    proposal.accept(host, i2, path).inspect_err(|reason| {
        // An honest peer that lacks the KEM is no attack on our processor.
        if is_known && matches!(reason, DropReason::NoCommonKem | DropReason::KemWithdrawn) {
            return;
        }
        host.defence.note_failure(&host.config, now);
        r1_pool.note_failure(host, solved);
        associations.revoke_trust(now, peer, address);
    })
}

/// Applies the policy, and the limits on the number of guests.
fn admit(
    host: &Host,
    associations: &Associations,
    peer: Hit,
    path: Path,
) -> Result<(), DropReason> {
    let (config, peers, source) = (&host.config, associations.peers(), path.origin().ip().into());
    if !peers.is_admitted(config, peer) || Hit::try_from(Ipv6Addr::from(peer)).is_err() {
        return Err(DropReason::NotAllowed);
    }
    let existing = associations.get(peer);
    let is_full = existing.is_none() && associations.len() >= config.max_associations;
    let is_source_full = existing.is_none_or(|it| it.guest_source() != Some(source))
        && host.defence.guests_at(source) >= config.max_guests_per_source;
    if !peers.contains(peer) && (is_full || is_source_full) {
        return Err(DropReason::Busy);
    }
    Ok(())
}

fn kem_policy(host: &Host, associations: &Associations, packet: &Packet<'_>) -> KemPolicy {
    let peer = packet.sender();
    host.kem_policy(peer, packet.profile(), associations.peers().post_quantum(peer))
}

fn classify(host: &Host, associations: &Associations, hit: Hit, path: Path) -> RemoteHost {
    let address = path.origin().ip();
    let is_trusted = || associations.is_trusted_at(host.now, hit, address);
    let class = match (associations.peers().is_known(hit), host.config.accept == Accept::Any) {
        (true, _) if is_trusted() => HostClass::TrustedKnown,
        (true, _) => HostClass::Known,
        (false, true) if is_trusted() => HostClass::TrustedStranger,
        (false, true) => HostClass::Stranger,
        (false, false) => HostClass::Denied,
    };
    RemoteHost { class, hit, address }
}

fn difficulty_for(host: &Host, associations: &Associations, sender: RemoteHost) -> u8 {
    if sender.is_trusted() {
        let is_peer = associations.peers().contains(sender.hit);
        host.defence.trusted_difficulty(&host.config, host.now, is_peer)
    } else {
        host.defence.difficulty(&host.config, host.now)
    }
}
