//! What parses must be rebuilt into a packet that parses to the same.
#![no_main]

use hip_crypto::DefaultProvider;
use hip_wire::HitSuite;
use hip_wire::crypto::Provider;
use hip_wire::packet::{Builder, Packet};
use hip_wire::param::*;

macro_rules! check_parameters {
    ($contents:expr; $($kind:ty),*) => {$(
        if let Some(value) = <$kind>::read($contents) {
            let mut written = Vec::new();
            value.write(&mut written);
            assert_eq!(<$kind>::read(&written), Some(value));
        }
    )*};
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(packet) = Packet::parse(bytes) else { return };
    let mut rebuilt = Builder::new(packet.kind(), packet.sender(), packet.receiver());
    for tlv in packet.tlvs() {
        rebuilt.push_raw(tlv.kind(), tlv.contents());
        check_parameters!(tlv.contents(); Ack, Cert, DhGroupList, DiffieHellman, Encrypted, EspInfo, EspTransform,
            HipCipherList, HitSuiteList, HostId, LocatorSet, NatTraversalMode, Notification, Puzzle, R1Counter, Seq, Signature,
            Solution, TransportFormatList, RegInfo, RegRequest, RegFailed, RvsFrom, ViaRvs, RelayFrom, PeerPermission);
    }
    let rebuilt = rebuilt.finish().unwrap();
    let contents = |packet: Packet<'_>| {
        packet.tlvs().map(|tlv| (tlv.kind(), tlv.contents().to_vec())).collect::<Vec<_>>()
    };
    assert_eq!(contents(Packet::parse(&rebuilt).unwrap()), contents(packet));

    assert!(
        packet.verify_mac(DefaultProvider.hash(HitSuite::RSA_SHA256).unwrap(), b"key").is_err()
    );
    if let Ok(Some(host_id)) = packet.get::<HostId<'_>>() {
        packet.verify_signature(&DefaultProvider, &host_id.into()).ok();
    }
});
