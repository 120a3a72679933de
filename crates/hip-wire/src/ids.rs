//! The protocol's numbers, most from IANA's HIP registry. Each type is open, so that a provider can bring more.

use core::fmt;

/// The port of HIP and ESP in UDP (RFC 9028 §5.1).
pub const UDP_PORT: u16 = 10500;
/// The IP protocol number of HIP.
pub const HIP_PROTOCOL: u8 = 139;
/// The IP protocol number of ESP.
pub const ESP_PROTOCOL: u8 = 50;
/// The greatest length of a packet, in bytes, that the header can state (RFC 7401 §5.1).
pub const MAX_LEN: usize = 2048;

macro_rules! registry {
    ($(#[$doc:meta])* $name:ident($repr:ty) { $($constant:ident = $value:literal, $label:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $repr);

        impl $name {
            $(#[doc = concat!("`", $label, "`")] pub const $constant: Self = Self($value);)*

            /// The name of a number that this crate knows.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some($label),)*
                    _ => None,
                }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                $crate::ids::write_name(f, self.name(), self.0.into())
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    };
}

pub(crate) fn write_name(f: &mut fmt::Formatter<'_>, name: Option<&str>, id: u32) -> fmt::Result {
    match name {
        Some(name) => f.pad(name),
        None => write!(f, "{id}"),
    }
}

registry! {
    /// The Packet Type field of the header (RFC 7401 §5.3).
    PacketType(u8) {
        I1 = 1, "I1";
        R1 = 2, "R1";
        I2 = 3, "I2";
        R2 = 4, "R2";
        UPDATE = 16, "UPDATE";
        NOTIFY = 17, "NOTIFY";
        CLOSE = 18, "CLOSE";
        CLOSE_ACK = 19, "CLOSE_ACK";
    }
}

registry! {
    /// The type of a parameter (RFC 7401 §5.2). The constants from 32768 to 49151, the range for
    /// private use, are this crate's own extensions.
    ParamType(u16) {
        ESP_INFO = 65, "ESP_INFO";
        R1_COUNTER = 129, "R1_COUNTER";
        LOCATOR_SET = 193, "LOCATOR_SET";
        PUZZLE = 257, "PUZZLE";
        SOLUTION = 321, "SOLUTION";
        CHALLENGE_RESPONSE = 322, "CHALLENGE_RESPONSE";
        SEQ = 385, "SEQ";
        ACK = 449, "ACK";
        DH_GROUP_LIST = 511, "DH_GROUP_LIST";
        DIFFIE_HELLMAN = 513, "DIFFIE_HELLMAN";
        HIP_CIPHER = 579, "HIP_CIPHER";
        NAT_TRAVERSAL_MODE = 608, "NAT_TRAVERSAL_MODE";
        TRANSACTION_PACING = 610, "TRANSACTION_PACING";
        ENCRYPTED = 641, "ENCRYPTED";
        HOST_ID = 705, "HOST_ID";
        HIT_SUITE_LIST = 715, "HIT_SUITE_LIST";
        CERT = 768, "CERT";
        NOTIFICATION = 832, "NOTIFICATION";
        ECHO_REQUEST_SIGNED = 897, "ECHO_REQUEST_SIGNED";
        REG_INFO = 930, "REG_INFO";
        REG_REQUEST = 932, "REG_REQUEST";
        REG_RESPONSE = 934, "REG_RESPONSE";
        REG_FAILED = 936, "REG_FAILED";
        REG_FROM = 950, "REG_FROM";
        ECHO_RESPONSE_SIGNED = 961, "ECHO_RESPONSE_SIGNED";
        TRANSPORT_FORMAT_LIST = 2049, "TRANSPORT_FORMAT_LIST";
        ESP_TRANSFORM = 4095, "ESP_TRANSFORM";
        RELAYED_ADDRESS = 4650, "RELAYED_ADDRESS";
        MAPPED_ADDRESS = 4660, "MAPPED_ADDRESS";
        PEER_PERMISSION = 4680, "PEER_PERMISSION";
        CANDIDATE_PRIORITY = 4700, "CANDIDATE_PRIORITY";
        NOMINATE = 4710, "NOMINATE";
        PADDING = 32768, "PADDING";
        FROM_PORT = 32770, "FROM_PORT";
        ESP_CHACHA20 = 32772, "ESP_CHACHA20";
        INNER_REQUEST = 32774, "INNER_REQUEST";
        INNER_GRANT = 32776, "INNER_GRANT";
        I1_NONCE = 32778, "I1_NONCE";
        KEM_LIST = 32780, "KEM_LIST";
        KEM_SHARE = 32782, "KEM_SHARE";
        RELAY_FIRST = 32784, "RELAY_FIRST";
        DUMMY_AFTER = 32786, "DUMMY_AFTER";
        KEM_ROUND = 32790, "KEM_ROUND";
        HIP_MAC = 61505, "HIP_MAC";
        HIP_MAC_2 = 61569, "HIP_MAC_2";
        HIP_SIGNATURE_2 = 61633, "HIP_SIGNATURE_2";
        HIP_SIGNATURE = 61697, "HIP_SIGNATURE";
        ECHO_RESPONSE_UNSIGNED = 63425, "ECHO_RESPONSE_UNSIGNED";
        ECHO_REQUEST_UNSIGNED = 63661, "ECHO_REQUEST_UNSIGNED";
        RELAY_FROM = 63998, "RELAY_FROM";
        RELAY_TO = 64002, "RELAY_TO";
        CHALLENGE_REQUEST = 65334, "CHALLENGE_REQUEST";
        FROM = 65498, "FROM";
        RVS_HMAC = 65500, "RVS_HMAC";
        VIA_RVS = 65502, "VIA_RVS";
        RELAY_HMAC = 65520, "RELAY_HMAC";
    }
}

impl ParamType {
    /// Whether a host that does not know this type must drop the packet (RFC 7401 §5.2.1).
    pub const fn is_critical(self) -> bool {
        self.0 & 1 == 1
    }
}

registry! {
    /// The hash and signature family of a HIT, as its four-bit id (RFC 7401 §5.2.10).
    HitSuite(u8) {
        RSA_SHA256 = 1, "rsa-sha256";
        ECDSA_SHA384 = 2, "ecdsa-sha384";
        ECDSA_LOW_SHA1 = 3, "ecdsa-low-sha1";
    }
}

registry! {
    /// The algorithm of a Host Identity and of its signatures (RFC 7401 §5.2.9).
    HiAlgorithm(u16) {
        DSA = 3, "dsa";
        RSA = 5, "rsa";
        ECDSA = 7, "ecdsa";
        ECDSA_LOW = 9, "ecdsa-low";
    }
}

registry! {
    /// A Diffie-Hellman group (RFC 7401 §5.2.7).
    DhGroup(u8) {
        MODP1536 = 3, "modp1536";
        MODP3072 = 4, "modp3072";
        P256 = 7, "p256";
        P384 = 8, "p384";
        P521 = 9, "p521";
        MODP2048 = 11, "modp2048";
    }
}

registry! {
    /// A key encapsulation mechanism. HIP has no registry of these, so the numbers are IKEv2's.
    KemId(u16) {
        ML_KEM_768 = 36, "ml-kem-768";
    }
}

registry! {
    /// A cipher for the ENCRYPTED parameter (RFC 7401 §5.2.8).
    HipCipher(u16) {
        AES128_CBC = 2, "aes128-cbc";
        AES256_CBC = 4, "aes256-cbc";
    }
}

registry! {
    /// An ESP transform (RFC 7402 §5.1.2).
    ///
    /// `CHACHA20_POLY1305` has no number at IANA, and never appears in ESP_TRANSFORM: see
    /// [`Config::chacha20`](crate::Config::chacha20).
    /// `AES128_CBC_SHA1` serves version 1 alone.
    EspSuite(u16) {
        AES128_CBC_SHA1 = 1, "aes128-cbc-sha1";
        AES128_CBC_SHA256 = 8, "aes128-cbc-sha256";
        AES256_CBC_SHA256 = 9, "aes256-cbc-sha256";
        AES128_GCM = 13, "aes128-gcm";
        CHACHA20_POLY1305 = 65535, "chacha20-poly1305";
    }
}

registry! {
    /// A way through NATs (RFC 9028 §5.4).
    NatMode(u16) {
        UDP_ENCAPSULATION = 1, "UDP-ENCAPSULATION";
        ICE_HIP_UDP = 3, "ICE-HIP-UDP";
    }
}

registry! {
    /// A service that a host registers for (RFC 8004 §4.1, RFC 9028 §5.9).
    RegType(u8) {
        RENDEZVOUS = 1, "RENDEZVOUS";
        RELAY_UDP_HIP = 2, "RELAY_UDP_HIP";
        RELAY_UDP_ESP = 3, "RELAY_UDP_ESP";
        CANDIDATE_DISCOVERY = 4, "CANDIDATE_DISCOVERY";
    }
}

registry! {
    /// Why a registration was refused (RFC 8003 §4.5, RFC 9028 §5.9).
    RegFailure(u8) {
        CREDENTIALS_REQUIRED = 0, "registration requires additional credentials";
        UNAVAILABLE = 1, "registration type unavailable";
        INSUFFICIENT_RESOURCES = 2, "insufficient resources";
        RENDEZVOUS_WITH_RELAY = 9, "rendezvous and relay cannot be used together";
    }
}

registry! {
    /// How a host came by an address that it offers for connectivity checks (RFC 9028 §5.7).
    CandidateKind(u8) {
        HOST = 0, "host";
        SERVER_REFLEXIVE = 1, "server-reflexive";
        PEER_REFLEXIVE = 2, "peer-reflexive";
        RELAYED = 3, "relayed";
    }
}

registry! {
    /// What a NOTIFICATION reports (RFC 7401 §5.2.19, RFC 7402 §5.1.3, RFC 9028 §5.10).
    ///
    /// `IDENTITY_IN_USE` and `POST_QUANTUM_REQUIRED` are ours, from the private range.
    NotifyType(u16) {
        UNSUPPORTED_CRITICAL_PARAMETER_TYPE = 1, "UNSUPPORTED_CRITICAL_PARAMETER_TYPE";
        INVALID_SYNTAX = 7, "INVALID_SYNTAX";
        NO_DH_PROPOSAL_CHOSEN = 14, "NO_DH_PROPOSAL_CHOSEN";
        INVALID_DH_CHOSEN = 15, "INVALID_DH_CHOSEN";
        NO_HIP_PROPOSAL_CHOSEN = 16, "NO_HIP_PROPOSAL_CHOSEN";
        INVALID_HIP_CIPHER_CHOSEN = 17, "INVALID_HIP_CIPHER_CHOSEN";
        NO_ESP_PROPOSAL_CHOSEN = 18, "NO_ESP_PROPOSAL_CHOSEN";
        INVALID_ESP_TRANSFORM_CHOSEN = 19, "INVALID_ESP_TRANSFORM_CHOSEN";
        UNSUPPORTED_HIT_SUITE = 20, "UNSUPPORTED_HIT_SUITE";
        AUTHENTICATION_FAILED = 24, "AUTHENTICATION_FAILED";
        CHECKSUM_FAILED = 26, "CHECKSUM_FAILED";
        HIP_MAC_FAILED = 28, "HIP_MAC_FAILED";
        ENCRYPTION_FAILED = 32, "ENCRYPTION_FAILED";
        INVALID_HIT = 40, "INVALID_HIT";
        BLOCKED_BY_POLICY = 42, "BLOCKED_BY_POLICY";
        RESPONDER_BUSY_PLEASE_RETRY = 44, "RESPONDER_BUSY_PLEASE_RETRY";
        LOCATOR_TYPE_UNSUPPORTED = 46, "LOCATOR_TYPE_UNSUPPORTED";
        REG_REQUIRED = 51, "REG_REQUIRED";
        NO_VALID_NAT_TRAVERSAL_MODE_PARAMETER = 60, "NO_VALID_NAT_TRAVERSAL_MODE_PARAMETER";
        CONNECTIVITY_CHECKS_FAILED = 61, "CONNECTIVITY_CHECKS_FAILED";
        MESSAGE_NOT_RELAYED = 62, "MESSAGE_NOT_RELAYED";
        RVS_HMAC_PROHIBITED_WITH_RELAY = 64, "RVS_HMAC_PROHIBITED_WITH_RELAY";
        IDENTITY_IN_USE = 8192, "IDENTITY_IN_USE";
        POST_QUANTUM_REQUIRED = 8193, "POST_QUANTUM_REQUIRED";
        I2_ACKNOWLEDGEMENT = 16384, "I2_ACKNOWLEDGEMENT";
        NAT_KEEPALIVE = 16385, "NAT_KEEPALIVE";
    }
}

impl HiAlgorithm {
    /// The suite whose hash turns such a key into a HIT.
    pub(crate) const fn hit_suite(self) -> Option<HitSuite> {
        match self {
            Self::DSA | Self::RSA => Some(HitSuite::RSA_SHA256),
            Self::ECDSA => Some(HitSuite::ECDSA_SHA384),
            Self::ECDSA_LOW => Some(HitSuite::ECDSA_LOW_SHA1),
            _ => None,
        }
    }
}

impl EspSuite {
    /// The KEYMAT bytes that one direction draws: for encryption, then for authentication.
    pub const fn key_lengths(self) -> Option<(usize, usize)> {
        match self {
            Self::AES128_CBC_SHA1 => Some((16, 20)),
            Self::AES128_CBC_SHA256 => Some((16, 32)),
            Self::AES256_CBC_SHA256 => Some((32, 32)),
            // The key and a four-byte salt (RFC 4106 §8.1).
            Self::AES128_GCM => Some((20, 0)),
            // Likewise (RFC 7634 §2).
            Self::CHACHA20_POLY1305 => Some((36, 0)),
            _ => None,
        }
    }
}

impl NotifyType {
    /// Whether this reports a failed request, not a status.
    pub const fn is_error(self) -> bool {
        self.0 < 16384
    }
}
