//! What a hub and a member say to each other inside ESP, as docs/internals/networks.md specifies it.

use std::fmt;

use hip_wire::Hit;
use serde::{Deserialize, Serialize};

use super::directory::Version;
use super::patch::Patch;
use super::serde_hit;
use super::token::Secret;

#[derive(Serialize, Deserialize)]
pub(super) struct Message {
    /// The network.
    #[serde(with = "serde_hit")]
    pub(super) signer: Hit,
    pub(super) body: Body,
}

/// The order of the variants is part of the format.
#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    /// The sender's directory, and the version of its program.
    Have {
        have: Version,
        is_answer: bool,
        program: String,
    },
    /// Asks for what follows `have`, or for more of the directory `of`, in at most `count` chunks.
    Get {
        have: Version,
        of: u64,
        offset: u32,
        count: u8,
    },
    Chunk {
        of: u64,
        offset: u32,
        total: u32,
        bytes: Vec<u8>,
    },
    Patch(Patch),
    Join {
        secret: Secret,
        name: Option<String>,
        host: String,
    },
    Leave,
    Refused(Refusal),
    /// Asks a hub what it has seen of the members whose HITs are above `after`.
    GetPresence {
        #[serde(with = "serde_hit")]
        after: Hit,
    },
    Presence {
        #[serde(with = "serde_hit")]
        after: Hit,
        sightings: Vec<Sighting>,
        sequel: Sequel,
    },
}

/// What one host knows of another that it has heard.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sighting {
    #[serde(with = "serde_hit")]
    pub(super) hit: Hit,
    pub(super) is_online: bool,
    /// The seconds since its last packet.
    pub(super) age: u64,
    /// Of its program, or empty.
    pub(super) version: String,
}

/// Whether there are further sightings.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Sequel {
    None,
    Follows,
    OnRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Refusal {
    UnknownToken,
    TokenExpired,
    TokenUsedUp,
    TokenRevoked,
    NameTaken,
    HubFailed,
    Removed,
    Expired,
    Left,
    NotMember,
}

impl Refusal {
    /// The others answer a token alone.
    pub(super) fn ends_membership(self) -> bool {
        matches!(self, Self::Removed | Self::Expired | Self::Left | Self::NotMember)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownToken => "the hub does not know this token",
            Self::TokenExpired => "the token has expired",
            Self::TokenUsedUp => "the token is used up",
            Self::TokenRevoked => "the token has been revoked",
            Self::NameTaken => "a member or a group has that name; choose another with --name",
            Self::HubFailed => "the hub could not add this host; its log says why",
            Self::Removed => "the operator has removed this host",
            Self::Expired => "this host's membership has expired",
            Self::Left => "this host has left, and needs a new invitation to come back",
            Self::NotMember => "the hub does not list this host",
        })
    }
}

/// The messages to send.
#[derive(Default)]
pub(super) struct Outbox(pub(super) Vec<(Hit, Vec<u8>)>);

impl Outbox {
    pub(super) fn send(&mut self, to: Hit, signer: Hit, body: Body) {
        // A vector never lacks room.
        self.0.extend(postcard::to_allocvec(&Message { signer, body }).ok().map(|it| (to, it)));
    }
}
