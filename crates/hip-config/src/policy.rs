//! The signed list of subscribers.
//!
//! # Format, version 2
//!
//! Numbers are big-endian, and times are seconds since 1970. A list has at most 16 MiB.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | `HIP-LIST` |
//! | 2 | Version |
//! | 8 | Serial number, not zero |
//! | 8 | Time of signing |
//! | 8 | Time at which the list expires. Version 1 lacks this field. |
//! | 2, 2, n | The operator's algorithm, the key's length and the key, as in HOST_ID |
//! | 4, n | The entries' length, and the entries in the order of their HITs |
//! | 2, n | The signature's length, and the signature as in HIP_SIGNATURE |
//!
//! An entry is a HIT (16 bytes), its expiry or zero (8), the number of destinations (1) and their HITs. The
//! signature covers the text `HIP subscriber list`, a zero byte, and everything before the signature's length.
//!
//! # Version 3
//!
//! It is a network's directory, in the same envelope. The entries begin with the settings' length (4) and the
//! settings. Each member follows as a HIT (16), its expiry or zero (8), 1 for a hub and else 0 (1), and the
//! length (2) and bytes of its details. A [`List`] reads neither settings nor details.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use hip_crypto::{Identity, SystemRandom};
use hip_wire::crypto::{Provider, Signer};
use hip_wire::{HiAlgorithm, Hit, HostIdentity};

use crate::{Verifier, files};

pub const MAX_LEN: usize = 16 << 20;
pub const MAX_DESTINATIONS: usize = 64;
/// The last second of the year 9999, beyond which no date can be written.
const MAX_TIME: u64 = 253_402_300_799;
/// The start of 2025, before there was any list. A clock that shows less was never set.
pub const EARLIEST_DATE: u64 = 1_735_689_600;
const MAGIC: &[u8; 8] = b"HIP-LIST";
const VERSION: u16 = 2;
pub const DIRECTORY_VERSION: u16 = 3;
/// No HIP packet begins like this, so a host's key can sign lists too.
const CONTEXT: &[u8] = b"HIP subscriber list\0";
const START_LEN: usize = 18;
const TRUNCATED: &str = "it is truncated";

/// What one subscriber may do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    /// In seconds since 1970.
    pub expires: Option<u64>,
    /// Empty means any host.
    pub destinations: Box<[Hit]>,
}

/// A list whose signature has been checked, or the empty one that stands in for none.
#[derive(Clone, Debug, Default)]
pub struct List {
    /// Zero for none.
    pub serial: u64,
    pub version: u16,
    pub signed_at: u64,
    /// From then on it admits nobody. A list of version 1 has no such date, so its holder sets one.
    pub expires: Option<u64>,
    subscriptions: HashMap<Hit, Terms>,
    /// Each different list of destinations, since most subscribers have the same.
    destinations: Vec<Box<[Hit]>>,
}

/// Small, so that a long list stays in the processor's cache.
#[derive(Clone, Debug)]
struct Terms {
    /// An expiry beyond the year 2105 counts as none.
    expires: Option<NonZeroU32>,
    destinations: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("not a subscriber")]
    NotSubscribed,
    #[error("the subscription has expired")]
    Expired,
    #[error("the subscriber list has expired")]
    ListExpired,
    #[error("the other host is not among the subscriber's destinations")]
    Destination,
}

impl List {
    pub fn len(&self) -> usize {
        self.subscriptions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    pub fn contains(&self, hit: Hit) -> bool {
        self.subscriptions.contains_key(&hit)
    }

    /// A clock that was never set is behind the list's own date, which then stands in for it.
    pub fn check(&self, subscriber: Hit, other: Hit, date: u64) -> Result<(), Denial> {
        let date = date.max(self.signed_at);
        if self.expires.is_some_and(|expires| expires <= date) {
            return Err(Denial::ListExpired);
        }
        let Terms { expires, destinations } =
            self.subscriptions.get(&subscriber).ok_or(Denial::NotSubscribed)?;
        if expires.is_some_and(|expires| u64::from(expires.get()) <= date) {
            return Err(Denial::Expired);
        }
        let destinations = &self.destinations[*destinations as usize];
        let is_allowed = destinations.is_empty() || destinations.contains(&other);
        is_allowed.then_some(()).ok_or(Denial::Destination)
    }

    /// Reads a list to its end, unless it begins with the serial number `known`. Gives its bytes too.
    pub fn read(mut source: impl Read, signer: Hit, known: u64) -> Result<Option<(Self, Vec<u8>)>> {
        let mut bytes = Vec::new();
        (&mut source).take(START_LEN as u64).read_to_end(&mut bytes)?;
        let (_, serial) = read_start(&mut Reader(&bytes), DIRECTORY_VERSION)?;
        if serial == known {
            return Ok(None);
        }
        ensure!(
            serial > known,
            "it is older than the list in force: serial {serial} against {known}"
        );
        source.take(MAX_LEN as u64).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_LEN, "it is larger than {} MiB", MAX_LEN >> 20);
        Ok(Some((Self::verify(&bytes, signer)?, bytes)))
    }

    pub fn verify(bytes: &[u8], signer: Hit) -> Result<Self> {
        let Envelope { version, serial, signed_at, expires, entries } =
            Envelope::open(bytes, signer)?;
        let mut entries = Reader(&bytes[entries]);
        let mut list = Self { serial, version, signed_at, expires, ..Self::default() };
        let mut known = HashMap::new();
        if version == DIRECTORY_VERSION {
            entries.counted::<4>()?;
        }
        while !entries.0.is_empty() {
            let (hit, expires, hits) = if version == DIRECTORY_VERSION {
                let member = MemberEntry::read(&mut entries.0)?;
                // A hub answers anyone, so a stranger could have it sign hipfw's challenges and pass as it.
                if member.is_hub {
                    continue;
                }
                (member.hit, member.expires.unwrap_or(0), &[][..])
            } else {
                let (hit, expires) = (entries.array()?, u64::from_be_bytes(entries.array()?));
                let [count] = entries.array()?;
                let hits = entries.0.split_off(..16 * usize::from(count)).context(TRUNCATED)?;
                (Hit::from_octets(hit), expires, hits)
            };
            let destinations = *known.entry(hits).or_insert_with(|| {
                list.destinations
                    .push(hits.as_chunks().0.iter().copied().map(Hit::from_octets).collect());
                list.destinations.len() as u32 - 1
            });
            let expires = u32::try_from(expires).ok().and_then(NonZeroU32::new);
            list.subscriptions.insert(hit, Terms { expires, destinations });
        }
        Ok(list)
    }
}

/// A member in a directory.
pub struct MemberEntry<'a> {
    pub hit: Hit,
    pub expires: Option<u64>,
    pub is_hub: bool,
    /// What only the network's members read.
    pub details: &'a [u8],
}

impl<'a> MemberEntry<'a> {
    /// Takes it off the front of `entries`.
    pub fn read(entries: &mut &'a [u8]) -> Result<Self> {
        let mut r = Reader(entries);
        let hit = Hit::from_octets(r.array()?);
        let expires = Some(u64::from_be_bytes(r.array()?)).filter(|&end| end != 0);
        let (is_hub, details) = (r.array()? != [0], r.counted::<2>()?);
        *entries = r.0;
        Ok(Self { hit, expires, is_hub, details })
    }

    pub fn write(&self, entries: &mut Vec<u8>) -> Result<()> {
        entries.extend(self.hit.octets());
        entries.extend(self.expires.map_or(0, |end| end.max(1)).to_be_bytes());
        entries.push(self.is_hub.into());
        entries.extend(u16::try_from(self.details.len())?.to_be_bytes());
        entries.extend(self.details);
        Ok(())
    }
}

/// What every version of the list has around its entries.
pub struct Envelope {
    pub version: u16,
    pub serial: u64,
    pub signed_at: u64,
    pub expires: Option<u64>,
    /// Where they lie in the list's bytes.
    pub entries: Range<usize>,
}

impl Envelope {
    /// Checks the signature.
    pub fn open(bytes: &[u8], signer: Hit) -> Result<Self> {
        let mut r = Reader(bytes);
        let (version, serial) = read_start(&mut r, DIRECTORY_VERSION)?;
        let signed_at = u64::from_be_bytes(r.array()?);
        let expires = if version == 1 { None } else { Some(u64::from_be_bytes(r.array()?)) };
        let algorithm = HiAlgorithm(u16::from_be_bytes(r.array()?));
        let key = HostIdentity { algorithm, key: r.counted::<2>()?.to_vec() };
        let len = r.counted::<4>()?.len();
        let (signed, signature) = (&bytes[..bytes.len() - r.0.len()], r.counted::<2>()?);
        ensure!(r.0.is_empty(), "something follows its signature");

        let hit = key.hit(&Verifier).map_err(|_| anyhow!("its key is of an unknown kind"))?;
        ensure!(hit == signer, "it is signed by {hit}, and `signer` is {signer}");
        Verifier
            .verify(&key, &[CONTEXT, signed].concat(), signature)
            .map_err(|_| anyhow!("its signature is wrong"))?;
        Ok(Self { version, serial, signed_at, expires, entries: signed.len() - len..signed.len() })
    }
}

/// Sorts the entries, so that their order does not tell who subscribed when.
pub fn sign(
    operator: &Identity,
    serial: u64,
    validity: Range<u64>,
    mut subscriptions: Vec<(Hit, Subscription)>,
) -> Result<Vec<u8>> {
    subscriptions.sort_by_key(|&(hit, _)| hit);
    let mut entries = Vec::new();
    for (hit, Subscription { expires, destinations }) in subscriptions {
        entries.extend(hit.octets());
        entries.extend(expires.map_or(0, |expires| expires.max(1)).to_be_bytes());
        entries.push(destinations.len().try_into().context("too many destinations")?);
        entries.extend(destinations.iter().flat_map(|hit| hit.octets()));
    }
    seal(operator, VERSION, serial, validity, &entries)
}

/// Signs entries, and puts them into their envelope.
pub fn seal(
    operator: &Identity,
    version: u16,
    serial: u64,
    validity: Range<u64>,
    entries: &[u8],
) -> Result<Vec<u8>> {
    let HostIdentity { algorithm, key } = operator.identity();
    let mut bytes = [
        &MAGIC[..],
        &version.to_be_bytes(),
        &serial.to_be_bytes(),
        &validity.start.to_be_bytes(),
        &validity.end.to_be_bytes(),
        &algorithm.0.to_be_bytes(),
        &u16::try_from(key.len())?.to_be_bytes(),
        key,
        &u32::try_from(entries.len())?.to_be_bytes(),
        entries,
    ]
    .concat();
    let signature = operator.sign(&[CONTEXT, &bytes].concat(), &mut SystemRandom::new()?)?;
    bytes.extend(u16::try_from(signature.len())?.to_be_bytes());
    bytes.extend(signature);
    ensure!(bytes.len() <= MAX_LEN, "the list would be larger than {} MiB", MAX_LEN >> 20);
    Ok(bytes)
}

/// The serial number of the list in a file, unverified. Zero if there is no file.
pub fn serial_in(path: &Path) -> Result<u64> {
    let mut start = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        file => file?.take(START_LEN as u64).read_to_end(&mut start)?,
    };
    if start.is_empty() { Ok(0) } else { Ok(read_start(&mut Reader(&start), VERSION)?.1) }
}

pub fn store(path: &Path, bytes: &[u8]) -> Result<()> {
    files::create_parent(path)
        .and_then(|()| files::replace(path, bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The wall clock, in seconds since 1970.
pub fn date() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// As in RFC 3339, in UTC.
pub fn format_date(seconds: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(MAX_TIME));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Gives the version and the serial number.
fn read_start(r: &mut Reader<'_>, newest: u16) -> Result<(u16, u64)> {
    ensure!(MAGIC.starts_with(&r.0[..r.0.len().min(MAGIC.len())]), "it is not a signed list");
    r.array::<8>()?;
    let (version, serial) = (u16::from_be_bytes(r.array()?), u64::from_be_bytes(r.array()?));
    ensure!(
        (1..=newest).contains(&version),
        "its format is version {version}, and this program reads 1 to {newest}"
    );
    ensure!(serial != 0, "its serial number is zero");
    Ok((version, serial))
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.0.split_off(..N).context(TRUNCATED)?.try_into()?)
    }

    /// A field that follows its length of `N` bytes.
    fn counted<const N: usize>(&mut self) -> Result<&'a [u8]> {
        let len = self.array::<N>()?.into_iter().fold(0, |len, byte| len << 8 | usize::from(byte));
        self.0.split_off(..len).context(TRUNCATED)
    }
}
