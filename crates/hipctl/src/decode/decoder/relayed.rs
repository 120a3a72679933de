//! Verifies the MAC that a server adds to the packets that it forwards (RFC 8004 §4.2.1, RFC 9028 §5.8).

use std::net::IpAddr;

use hip_wire::Hit;
use hip_wire::codec::packet::{HEADER_LEN, Packet};
use hip_wire::codec::param::{ParamType, Tlv};
use hip_wire::crypto::Hash;
use subtle::ConstantTimeEq;

use super::cache::Cache;
use super::exchange::{self, Exchanges};
use super::keylog::{self, KeyLog};
use super::report::Check;

const CHECK: &str = "server_mac";
const MAX_SERVERS: usize = 8;
const MAX_CHALLENGES: usize = 4;

/// Each client's servers and their addresses, newest first.
#[derive(Default)]
pub(super) struct Registrations(Cache<Hit, Vec<(Hit, IpAddr)>>);

impl Registrations {
    pub(super) fn learn(&mut self, packet: &Packet<'_>, source: IpAddr) {
        if packet.has(ParamType::REG_RESPONSE) {
            let (servers, server) =
                (self.0.get_or_insert_mut(packet.receiver(), Vec::new), (packet.sender(), source));
            servers.retain(|&known| known != server);
            servers.insert(0, server);
            servers.truncate(MAX_SERVERS);
        }
    }

    /// `None` for a packet without such a MAC.
    pub(super) fn verify(
        &mut self,
        packet: &Packet<'_>,
        source: IpAddr,
        exchanges: &mut Exchanges,
        keys: Option<&KeyLog>,
    ) -> Option<Check> {
        let kinds = [ParamType::RVS_HMAC, ParamType::RELAY_HMAC];
        let mac = packet.tlvs().find(|tlv| kinds.contains(&tlv.kind()))?;
        let (client, versions) = (packet.receiver(), covered(packet, mac));
        let is_right = |hash: &dyn Hash, key: &[u8]| {
            versions.iter().any(|bytes| hash.hmac(key, &[bytes]).ct_eq(mac.contents()).into())
        };
        let mut verdict = None;
        for &(server, address) in self.0.get(&client).into_iter().flatten() {
            let exchanges = exchanges.between(server, client);
            let check = match keylog::candidates(keys, server, client) {
                Ok(secrets)
                    if exchanges
                        .iter()
                        .any(|known| known.find_secret(secrets, server, is_right)) =>
                {
                    return Some(Check::passed(CHECK));
                }
                Ok(_) if exchanges.is_empty() => continue,
                Ok(_) => exchange::mismatch(CHECK, &exchanges),
                Err(_) => {
                    Check::unchecked(CHECK, "no secret of the server and its client is given")
                }
            };
            verdict = verdict.or((address == source).then_some(check));
        }
        let unknown = "the capture lacks the receiver's exchange and registration with this server";
        verdict.or(Some(Check::unchecked(CHECK, unknown)))
    }
}

/// What the MAC may cover: a firewall behind the server puts its challenge among those bytes.
fn covered(packet: &Packet<'_>, mac: Tlv<'_>) -> Vec<Vec<u8>> {
    let mut tlvs: Vec<_> = packet.tlvs().take_while(|tlv| tlv.kind() < mac.kind()).collect();
    let mut versions = Vec::new();
    while versions.len() <= MAX_CHALLENGES {
        let mut bytes = packet.bytes()[..HEADER_LEN].to_vec();
        bytes.extend(tlvs.iter().flat_map(Tlv::bytes));
        bytes[1] = (bytes.len() / 8 - 1) as u8;
        bytes[4..6].fill(0);
        versions.push(bytes);
        let last = tlvs.iter().rposition(|tlv| tlv.kind() == ParamType::CHALLENGE_REQUEST);
        let Some(last) = last else { break };
        tlvs.remove(last);
    }
    versions
}
