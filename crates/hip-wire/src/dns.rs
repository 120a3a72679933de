//! The HIP resource record (RFC 8005).

use alloc::string::String;
use alloc::vec::Vec;

use crate::crypto::Provider;
use crate::{HiAlgorithm, Hit, HostIdentity};

const RSA: u8 = 2;
const ECDSA: u8 = 3;
const UNCOMPRESSED_POINT: u8 = 4;
/// The curves' labels in HOST_ID, and the lengths of x and y together.
const CURVES: [(u8, usize); 2] = [(1, 64), (2, 96)];
const MAX_NAME_LEN: usize = 254;

/// What DNS says of a host. Unless DNSSEC vouches for it, anyone on the way may have made it up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsRecord {
    /// The HIT, computed from the key.
    pub hit: Hit,
    /// The key's algorithm, in the numbering of DNS.
    pub algorithm: u8,
    /// The key, in the format of DNS.
    pub key: Vec<u8>,
    /// The names of its rendezvous or relay servers, best first, each with its final dot.
    pub servers: Vec<String>,
}

/// What is wrong with a HIP record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DnsRecordError {
    /// It is shorter than its lengths say.
    #[error("it is shorter than its lengths say")]
    Truncated,
    /// Its HIT is not 16 bytes long.
    #[error("its HIT is not 16 bytes long")]
    BadHitLength,
    /// Its key is not RSA, nor ECDSA on P-256 or P-384.
    #[error("its key is not RSA, nor ECDSA on P-256 or P-384")]
    UnsupportedKey,
    /// A server's name is not a plain host name.
    #[error("a server's name is not a plain host name")]
    BadServerName,
    /// Its HIT does not follow from its key.
    #[error("it gives the HIT {claimed}, but its key has the HIT {computed}")]
    Mismatch {
        /// The HIT that it gives.
        claimed: Hit,
        /// The HIT of its key.
        computed: Hit,
    },
}

impl DnsRecord {
    /// The record type.
    pub const TYPE: u16 = 55;

    /// The record of a host with no servers.
    pub fn new(identity: &HostIdentity, provider: &dyn Provider) -> Result<Self, DnsRecordError> {
        let (algorithm, key) = match (identity.algorithm, &identity.key[..]) {
            (HiAlgorithm::RSA, key) => (RSA, key),
            (HiAlgorithm::ECDSA, [0, curve, point @ ..]) => {
                let bare = [point, point.get(1..).unwrap_or_default()];
                let bare = bare.into_iter().find(|bare| CURVES.contains(&(*curve, bare.len())));
                (ECDSA, bare.ok_or(DnsRecordError::UnsupportedKey)?)
            }
            _ => return Err(DnsRecordError::UnsupportedKey),
        };
        let hit = identity.hit(provider).map_err(|_| DnsRecordError::UnsupportedKey)?;
        Ok(Self { hit, algorithm, key: key.to_vec(), servers: Vec::new() })
    }

    /// Reads a record's RDATA, and checks its HIT against its key (§4.1).
    pub fn parse(data: &[u8], provider: &dyn Provider) -> Result<Self, DnsRecordError> {
        let (&[hit_len, algorithm, high, low], rest) =
            data.split_first_chunk().ok_or(DnsRecordError::Truncated)?;
        if hit_len != 16 {
            return Err(DnsRecordError::BadHitLength);
        }
        let (&claimed, rest) = rest.split_first_chunk().ok_or(DnsRecordError::Truncated)?;
        let (key, mut rest) = rest
            .split_at_checked(u16::from_be_bytes([high, low]).into())
            .ok_or(DnsRecordError::Truncated)?;
        let mut servers = Vec::new();
        while !rest.is_empty() {
            servers.push(take_name(&mut rest)?);
        }

        let claimed = Hit::from_octets(claimed);
        let identities = identities(algorithm, key);
        let hits: Vec<Hit> =
            identities.iter().filter_map(|identity| identity.hit(provider).ok()).collect();
        match hits.first() {
            None => Err(DnsRecordError::UnsupportedKey),
            Some(&computed) if !hits.contains(&claimed) => {
                Err(DnsRecordError::Mismatch { claimed, computed })
            }
            Some(_) => Ok(Self { hit: claimed, algorithm, key: key.to_vec(), servers }),
        }
    }

    /// Writes the RDATA (§5).
    pub fn to_bytes(&self) -> Result<Vec<u8>, DnsRecordError> {
        let key_len = u16::try_from(self.key.len()).map_err(|_| DnsRecordError::UnsupportedKey)?;
        let mut data =
            [&[16, self.algorithm][..], &key_len.to_be_bytes(), &self.hit.octets(), &self.key]
                .concat();
        for server in &self.servers {
            let start = data.len();
            for label in server.strip_suffix('.').unwrap_or(server).split('.').chain([""]) {
                data.push(u8::try_from(label.len()).map_err(|_| DnsRecordError::BadServerName)?);
                data.extend(label.bytes());
            }
            let mut written = &data[start..];
            if take_name(&mut written).is_err() || !written.is_empty() {
                return Err(DnsRecordError::BadServerName);
            }
        }
        Ok(data)
    }
}

/// DNS has a bare point, which a host may send with or without its prefix; each has its own HIT.
fn identities(algorithm: u8, key: &[u8]) -> Vec<HostIdentity> {
    let ecdsa =
        |prefix: &[u8]| HostIdentity { algorithm: HiAlgorithm::ECDSA, key: [prefix, key].concat() };
    match (algorithm, CURVES.iter().find(|&&(_, len)| len == key.len())) {
        (RSA, _) => [HostIdentity { algorithm: HiAlgorithm::RSA, key: key.to_vec() }].into(),
        (ECDSA, Some(&(curve, _))) => {
            [ecdsa(&[0, curve, UNCOMPRESSED_POINT]), ecdsa(&[0, curve])].into()
        }
        _ => Vec::new(),
    }
}

/// Names are never compressed (§5.6).
fn take_name(rest: &mut &[u8]) -> Result<String, DnsRecordError> {
    let mut name = String::new();
    loop {
        let label = match *rest.split_off_first().ok_or(DnsRecordError::Truncated)? {
            0 if !name.is_empty() => return Ok(name),
            len @ 1..64 => rest.split_off(..usize::from(len)).ok_or(DnsRecordError::Truncated)?,
            _ => return Err(DnsRecordError::BadServerName),
        };
        name.extend(label.iter().map(|byte| char::from(byte.to_ascii_lowercase())).chain(['.']));
        let is_plain =
            label.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
        if !is_plain || name.len() > MAX_NAME_LEN {
            return Err(DnsRecordError::BadServerName);
        }
    }
}
