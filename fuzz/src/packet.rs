//! HIP packets, their parameters and HIP records. What parses must be written back to the same.

use hip_testkit::stub::Stub;
use hip_wire::codec::packet::{Builder, HEADER_LEN, Packet};
use hip_wire::codec::param::*;
use hip_wire::{Compat, DnsRecord, DnsRecordError, HostIdentity, Profile, UdpPayload};

use crate::input::Input;

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    input.pick(&[packet, parameter, record])(input.0)
}

fn packet(bytes: &[u8]) {
    assert_eq!(UdpPayload::classify(bytes) == UdpPayload::Control, bytes.starts_with(&[0; 4]));
    let Ok(packet) = Packet::parse(bytes) else { return };
    let mut rebuilt = Builder::new(packet.kind(), packet.sender(), packet.receiver());
    for tlv in packet.tlvs() {
        rebuilt.push_raw(tlv.kind(), tlv.contents());
        parameter(tlv.contents());
    }
    let contents = |bytes: &[u8]| -> Vec<_> {
        Packet::parse(bytes)
            .unwrap()
            .tlvs()
            .map(|tlv| (tlv.kind(), tlv.contents().to_vec()))
            .collect()
    };
    assert_eq!(contents(&rebuilt.finish().unwrap()), contents(bytes));
    let covered: usize = packet.tlvs().map(|tlv| tlv.bytes().len()).sum();
    assert_eq!(HEADER_LEN + covered, packet.bytes().len());

    let challenge = ChallengeRequest { difficulty: 0, lifetime: 0, opaque: b"nonce" };
    if let Ok(longer) = packet.with_challenge(&challenge) {
        assert_eq!(Packet::parse(&longer).unwrap().all().last(), Some(Ok(challenge)));
    }
    for profile in [None, Some(Compat::Hipv1), Some(Compat::Cutehip)].map(Profile::of) {
        let Ok(translation) = profile.translate(&packet) else { continue };
        let packet = packet.speaking(profile, translation.as_deref()).unwrap();
        if let Ok(Some(host_id)) = packet.get::<HostId<'_>>() {
            packet.verify_signature(&Stub, &host_id.into()).ok();
            packet.verify_sender(&Stub, &host_id.into()).ok();
        }
    }
}

/// Takes the contents for those of each public type. The endpoints' targets reach the private ones.
fn parameter(contents: &[u8]) {
    macro_rules! check {
        ($($kind:ty),*) => {$(
            if let Some(value) = <$kind>::read(contents) {
                let mut written = Vec::new();
                value.write(&mut written);
                assert_eq!((written.len(), <$kind>::read(&written)), (contents.len(), Some(value)));
            }
        )*};
    }
    check!(
        Ack,
        CandidatePriority,
        Cert,
        ChallengeRequest,
        ChallengeResponse,
        DhGroupList,
        DiffieHellman
    );
    check!(
        EchoRequestSigned,
        EchoRequestUnsigned,
        EchoResponseSigned,
        EchoResponseUnsigned,
        Encrypted
    );
    check!(KemList, KemRound, KemShare);
    check!(EspInfo, EspTransform, HipCipherList, HitSuiteList, HostId, LocatorSet, Mac, Mac2);
    check!(
        MappedAddress,
        NatTraversalMode,
        Nominate,
        Notification,
        PeerPermission,
        Puzzle,
        R1Counter
    );
    check!(
        RegFailed,
        RegFrom,
        RegInfo,
        RegRequest,
        RegResponse,
        DummyAfter,
        RelayFrom,
        RelayTo,
        RelayedAddress
    );
    check!(
        RvsFrom,
        Seq,
        Signature,
        Signature2,
        Solution,
        TransactionPacing,
        TransportFormatList,
        ViaRvs
    );

    let key = HostId::read(contents).map(HostIdentity::from);
    if let Some(record) = key.and_then(|key| DnsRecord::new(&key, &Stub).ok()) {
        DnsRecord::parse(&record.to_bytes().unwrap(), &Stub).ok();
    }
}

fn record(bytes: &[u8]) {
    let mut bytes = bytes.to_vec();
    // No fuzzer would find the hash.
    if let Err(DnsRecordError::Mismatch { computed, .. }) = DnsRecord::parse(&bytes, &Stub) {
        bytes[4..20].copy_from_slice(&computed.octets());
        assert!(DnsRecord::parse(&bytes, &Stub).is_ok());
    }
    if let Ok(record) = DnsRecord::parse(&bytes, &Stub) {
        assert_eq!(DnsRecord::parse(&record.to_bytes().unwrap(), &Stub), Ok(record));
    }
}
