//! Follows the SAs that ESP_INFO announces, and opens their packets (RFC 7402 §6).

use std::rc::Rc;

use hip_crypto::DefaultProvider;
use hip_esp::{Error, Opener, REPLAY_WINDOW};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::EspInfo;
use hip_wire::crypto::Provider;
use hip_wire::{EspSuite, Hit, HitSuite, SaKeys, Secret};
use subtle::ConstantTimeEq;

use super::cache::{Cache, SeenPackets};
use super::exchange::{Exchange, NO_I2};
use super::flows::Captured;
use super::inner;
use super::key_source::SharedKeySource;
use super::keylog::{self, KeyLog};
use super::report::{Body, Check, Esp, Hex, Record, Verdict};

const CHECK: &str = "icv";
const WRONG_ICV: &str = "wrong ICV";
/// Different receivers may choose the same SPI.
const MAX_SAS_PER_SPI: usize = 4;
/// How many of an SA's packets are tried against the whole key log.
const MAX_SEARCHES: u8 = 16;
const MIN_PACKET_LEN: usize = 32;
/// How far apart the numbers of neighbours in a run may be.
const MAX_SEQUENCE_GAP: u32 = 1024;

/// Keys under which a packet has verified.
pub struct VerifiedSa {
    pub(crate) keys: SaKeys,
}

struct Sa {
    spi: u32,
    sender: Hit,
    receiver: Hit,
    origin: Option<(Rc<Exchange>, SharedKeySource)>,
    searches: u8,
    verified: Option<VerifiedKeys>,
}

struct VerifiedKeys {
    keys: SaKeys,
    opener: Opener,
    highest: u64,
}

struct Plaintext {
    sequence: u64,
    next_header: u8,
    payload: Vec<u8>,
}

#[derive(Default)]
pub(super) struct EspVerifier {
    /// Newest first.
    by_spi: Cache<u32, Vec<Sa>>,
    /// Of the packets that have verified.
    seen: SeenPackets,
    newly_verified: Vec<VerifiedSa>,
}

impl EspVerifier {
    pub(super) fn knows(&mut self, spi: u32) -> bool {
        self.by_spi.get(&spi).is_some()
    }

    pub(super) fn take_verified(&mut self) -> Vec<VerifiedSa> {
        std::mem::take(&mut self.newly_verified)
    }

    /// Notes the SA on which the sender of a HIP packet says that it receives.
    pub(super) fn learn(&mut self, packet: &Packet<'_>, exchange: Option<Rc<Exchange>>) {
        let Ok(info @ EspInfo { new_spi: spi @ 1.., .. }) = packet.require() else { return };
        let (sender, receiver) = (packet.receiver(), packet.sender());
        let is_base = [PacketType::I2, PacketType::R2].contains(&packet.kind());
        let is_same = |sa: &Sa| {
            let exchanges = sa.origin.as_ref().zip(exchange.as_ref());
            let is_same_exchange =
                exchanges.map_or(exchange.is_none(), |((a, _), b)| Rc::ptr_eq(a, b));
            (sa.sender, sa.receiver) == (sender, receiver) && (!is_base || is_same_exchange)
        };
        let sas = self.by_spi.get_or_insert_mut(spi, Vec::new);
        if sas.iter().any(is_same) {
            return;
        }
        let origin = exchange.map(|exchange| (exchange.clone(), exchange.key_source(packet, info)));
        if sas.len() == MAX_SAS_PER_SPI {
            sas.remove(
                sas.iter().rposition(|sa| sa.verified.is_none()).unwrap_or(MAX_SAS_PER_SPI - 1),
            );
        }
        sas.insert(0, Sa { spi, sender, receiver, origin, searches: 0, verified: None });
    }

    /// With offload, a host's own capture shows a whole run of packets as one datagram.
    pub(super) fn read_run(&mut self, mut run: Captured<'_>, keys: Option<&KeyLog>) -> Vec<Record> {
        let mut records = Vec::new();
        loop {
            let until = |end: Option<usize>| {
                end.map_or(run, |end| Captured {
                    bytes: &run.bytes[..end],
                    truncation: None,
                    ..run
                })
            };
            let mut end = header(run.bytes).and_then(|(spi, low)| {
                find_next(run.bytes, |other, number| {
                    other == spi && number.abs_diff(low) <= MAX_SEQUENCE_GAP
                })
            });
            let mut record = self.read(&until(end), keys);
            // A relay's run can mix SAs. An SPI alone can appear by chance, so this is the second try.
            if record.checks.iter().any(|check| check.result != Verdict::Passed)
                && let Some(sooner) = find_next(until(end).bytes, |spi, _| self.knows(spi))
            {
                end = Some(sooner);
                record = self.read(&until(end), keys);
            }
            records.push(record);
            let Some(end) = end else { return records };
            run.bytes = &run.bytes[end..];
        }
    }

    fn read(&mut self, captured: &Captured<'_>, keys: Option<&KeyLog>) -> Record {
        let mut esp = Esp::default();
        let check = self.verify(captured, keys, &mut esp);
        let repeat_of = match check.result {
            Verdict::Passed => self.seen.repeat_of(captured.bytes, captured.envelope.frame),
            _ => None,
        };
        let record =
            Record::new(captured.envelope, captured.bytes.len(), Body::Esp(esp), vec![check]);
        Record { repeat_of, ..record }
    }

    fn verify(&mut self, captured: &Captured<'_>, keys: Option<&KeyLog>, esp: &mut Esp) -> Check {
        let &Captured { bytes, truncation, .. } = captured;
        let Some((spi, low)) = header(bytes) else {
            return Check::unchecked(CHECK, truncation.unwrap_or("it is too short for ESP"));
        };
        (esp.spi, esp.sequence) = (Some(spi), Some(low.into()));
        let mut verdict: Option<Check> = None;
        for sa in self.by_spi.get_mut(&spi).into_iter().flatten() {
            let was_verified = sa.verified.is_some();
            let outcome = match truncation {
                Some(truncation) => Err(Check::unchecked(CHECK, truncation)),
                None => sa.open(bytes, low, keys),
            };
            if outcome.is_ok() || verdict.is_none() {
                (esp.sender, esp.receiver) = (Some(sa.sender), Some(sa.receiver));
                esp.esp_suite = sa.suite().and_then(EspSuite::name);
            }
            match (outcome, &sa.verified) {
                (Ok(Plaintext { sequence, next_header, payload }), verified) => {
                    let new = verified.as_ref().filter(|_| !was_verified);
                    self.newly_verified
                        .extend(new.map(|verified| VerifiedSa { keys: copy(&verified.keys) }));
                    esp.description = Some(inner::describe(next_header, &payload));
                    (esp.sequence, esp.next_header) = (Some(sequence), Some(next_header));
                    esp.payload = Some(Hex(payload));
                    return Check::passed(CHECK);
                }
                // A copy with a number from 2^32 on cannot be opened again, but has verified.
                (Err(_), Some(verified)) if self.seen.has(bytes) => {
                    esp.sequence = Some(verified.full_sequence(low));
                    return Check::passed(CHECK);
                }
                // It is at fault only if it fails under every SA that it may belong to.
                (Err(check), _) => {
                    verdict = verdict.filter(|first| first.result <= check.result).or(Some(check))
                }
            }
        }
        verdict.unwrap_or_else(|| {
            Check::unchecked(CHECK, "no ESP_INFO in the capture has announced this SPI")
        })
    }
}

impl Sa {
    fn suite(&self) -> Option<EspSuite> {
        self.origin.as_ref()?.0.esp_suite()
    }

    fn open(&mut self, packet: &[u8], low: u32, keys: Option<&KeyLog>) -> Result<Plaintext, Check> {
        if let Some(verified) = &mut self.verified {
            return verified.open(packet, low);
        }
        let unchecked = |reason| Check::unchecked(CHECK, reason);
        let candidates = keylog::candidates(keys, self.sender, self.receiver).map_err(unchecked)?;
        let (exchange, source) = self.origin.as_ref().ok_or_else(|| unchecked(NO_I2))?;
        let suite = self.suite().filter(|&suite| {
            suite.key_lengths().is_some()
                && (suite == EspSuite::AES128_CBC_SHA1) == (exchange.version() == 1)
        });
        let suite = suite.ok_or_else(|| unchecked("I2 names no ESP suite that is supported"))?;
        let mut source = source.borrow_mut();
        source.note_traffic();
        let keys_at = |kij: &Secret, index| {
            exchange.keymat(kij).draw_esp(index, suite, self.sender, self.spi).ok()
        };

        let searches = self.searches < MAX_SEARCHES;
        self.searches += u8::from(searches);
        let secrets = source.kij().get().into_iter().chain(candidates.iter().filter(|_| searches));
        let indexes =
            if source.keymat_index() == 0 { vec![0] } else { vec![source.keymat_index(), 0] };
        for (kij, &index) in secrets.flat_map(|kij| indexes.iter().map(move |index| (kij, index))) {
            let Some(mut verified) = keys_at(kij, index).and_then(VerifiedKeys::new) else {
                continue;
            };
            if let Ok(plaintext) = decrypt(&mut verified.opener, packet, low.into()) {
                source.kij().get_or_init(|| kij.clone());
                self.verified = Some(VerifiedKeys { highest: low.into(), ..verified });
                return Ok(plaintext);
            }
        }
        let expected = source.kij().get().and_then(|kij| keys_at(kij, source.keymat_index()));
        let is_decisive = source.is_agreed() && (searches || expected.is_some());
        let fault = expected.map_or(WRONG_ICV, |keys| diagnose(&keys, packet));
        Err(Check::mismatch(CHECK, is_decisive.then_some(source.kij()), fault))
    }
}

impl VerifiedKeys {
    fn new(keys: SaKeys) -> Option<Self> {
        Some(Self { opener: Opener::new(copy(&keys)).ok()?, keys, highest: 0 })
    }

    /// The number that the opener infers (RFC 4303 A2.2).
    fn full_sequence(&self, low: u32) -> u64 {
        let bottom = self.highest.saturating_sub(REPLAY_WINDOW - 1);
        bottom.saturating_add(low.wrapping_sub(bottom as u32).into())
    }

    fn open(&mut self, packet: &[u8], low: u32) -> Result<Plaintext, Check> {
        let sequence = self.full_sequence(low);
        let error = match decrypt(&mut self.opener, packet, sequence) {
            Ok(plaintext) => {
                self.highest = self.highest.max(sequence);
                return Ok(plaintext);
            }
            Err(error) => error,
        };
        // What a host would drop as a replay, a new opener takes, up to 2^32.
        let again =
            Opener::new(copy(&self.keys)).and_then(|mut new| decrypt(&mut new, packet, low.into()));
        again.map_err(|_| match error {
            Error::Replayed if sequence > u32::MAX.into() => {
                Check::unchecked(CHECK, "another packet has had this sequence number")
            }
            Error::Malformed => Check::failed(CHECK, "its length or padding is wrong"),
            _ => Check::failed(CHECK, diagnose(&self.keys, packet)),
        })
    }
}

fn decrypt(opener: &mut Opener, packet: &[u8], sequence: u64) -> Result<Plaintext, Error> {
    let mut packet = packet.to_vec();
    let opened = opener.open(&mut packet)?;
    Ok(Plaintext {
        sequence,
        next_header: opened.next_header,
        payload: packet[opened.payload].to_vec(),
    })
}

/// Names the mistakes that other stacks make with HMAC-SHA-256.
fn diagnose(keys: &SaKeys, packet: &[u8]) -> &'static str {
    let is_icv = |len: usize, high_half: &[u8]| {
        let (covered, icv) = packet.split_at(packet.len().saturating_sub(len));
        let sha256 = DefaultProvider.hash(HitSuite::RSA_SHA256);
        sha256.is_some_and(|hash| {
            hash.hmac(keys.authentication.expose(), &[covered, high_half])[..len].ct_eq(icv).into()
        })
    };
    match () {
        () if keys.authentication.expose().is_empty() => WRONG_ICV,
        () if is_icv(32, &[]) => {
            "the ICV has 32 bytes, and leaves out the high half of the sequence number"
        }
        () if is_icv(32, &[0; 4]) => "the ICV has 32 bytes, not 16",
        () if is_icv(16, &[]) => "the ICV leaves out the high half of the sequence number",
        () => WRONG_ICV,
    }
}

fn copy(keys: &SaKeys) -> SaKeys {
    let mut copy =
        SaKeys::new(keys.spi, keys.suite, keys.encryption.clone(), keys.authentication.clone());
    copy.compat = keys.compat;
    copy
}

/// The SPI and the low half of the sequence number.
fn header(packet: &[u8]) -> Option<(u32, u32)> {
    Some((hip_esp::spi(packet)?, u32::from_be_bytes(*packet.get(4..)?.first_chunk()?)))
}

/// Where the next packet of a run begins, going by its SPI and sequence number.
fn find_next(run: &[u8], mut is_next: impl FnMut(u32, u32) -> bool) -> Option<usize> {
    let mut places = (MIN_PACKET_LEN..run.len()).step_by(4);
    places.find(|&at| header(&run[at..]).is_some_and(|(spi, low)| is_next(spi, low)))
}
