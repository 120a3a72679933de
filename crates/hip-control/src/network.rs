//! The requests about networks, and their answers. Dates in requests are seconds since 1970.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// This host becomes the hub, under the name `host` or its own.
    Create {
        name: String,
        addresses: Vec<String>,
        host: Option<String>,
    },
    List,
    /// With no addresses, the member is a hub no more. The default is this host.
    SetHub {
        member: Option<String>,
        addresses: Vec<String>,
    },
    Invite {
        name: Option<String>,
        groups: Vec<String>,
        uses: u32,
        lifetime: u64,
        /// How many seconds each host stays a member.
        member_for: Option<u64>,
    },
    Invitations,
    Revoke {
        id: String,
    },
    Join {
        token: Secret,
        name: Option<String>,
    },
    Leave,
    Members,
    /// An `expires` of zero removes the end date.
    SetMember {
        member: String,
        name: Option<String>,
        groups: Option<Vec<String>>,
        routes: Option<Vec<String>>,
        expires: Option<u64>,
    },
    RemoveMember {
        member: String,
    },
    AddRule {
        from: String,
        to: String,
        ports: Vec<String>,
        expires: Option<u64>,
    },
    Rules,
    RemoveRule {
        id: u32,
    },
    /// Without a port, it asks whether anything is allowed. Without `from`, it asks about this host.
    TestRule {
        from: Option<String>,
        to: String,
        port: Option<String>,
    },
}

impl Action {
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::List | Self::Members | Self::Rules | Self::TestRule { .. })
    }
}

/// A token, which no log may show.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(pub zeroize::Zeroizing<String>);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a token")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub network: String,
    pub signer: String,
    /// This host's name in it.
    pub name: Option<String>,
    /// `signer`, `hub`, `member`, or `former`.
    pub role: String,
    /// Why this host is a member no more.
    pub ended: Option<String>,
    pub serial: Option<u64>,
    pub expires: Option<String>,
    pub members: usize,
    pub hubs: Vec<Hub>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hub {
    pub name: String,
    pub addresses: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub id: String,
    /// Only in the answer to `invite`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
    pub name: Option<String>,
    pub groups: Vec<String>,
    pub uses_left: u32,
    pub member_for_seconds: Option<u64>,
    pub expires: String,
    /// `open`, `used up`, `expired` or `revoked`.
    pub state: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub hit: String,
    pub groups: Vec<String>,
    /// Those that the operator has approved: networks, or `internet`.
    pub routes: Vec<String>,
    pub expires: Option<String>,
    /// Null where this host cannot tell, since no hub answers.
    pub online: Option<bool>,
    pub last_seen_seconds_ago: Option<u64>,
    pub version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removed {
    pub name: String,
    /// The invitations by which it has joined, and that others can still use.
    pub open_invitations: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub id: u32,
    pub from: String,
    pub to: String,
    pub ports: Vec<String>,
    pub expires: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub allowed: bool,
    /// The rule that allows it.
    pub rule: Option<Rule>,
    pub explanation: String,
    /// All that the rules let the one open on the other.
    pub ports: Vec<String>,
}
