//! The routes that this host has taken from its networks, or turned down. They are stored apart from the
//! directories, so that they can be blocked before any directory is read.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use hip_wire::Hit;
use ipnet::IpNet;

use crate::files::{self, with_suffix};

const SUFFIX: &str = ".routes";
const HEADING: &str = "# hipd writes this file, and `hipd block` reads it.";

#[derive(Clone, Debug, PartialEq)]
pub struct MemberRoute {
    pub network: String,
    pub to: IpNet,
    /// [`Hit::NULL`] while it only blocks. The file leaves this out.
    pub member: Hit,
    /// Otherwise this host was on that network itself when the route came.
    pub is_taken: bool,
}

/// Leaves out what cannot be read, which the directories bring back.
pub fn load(identity: &Path) -> Vec<MemberRoute> {
    let read = || fs::read_to_string(with_suffix(identity, SUFFIX)).ok();
    let text = cfg!(feature = "networks").then(read).flatten().unwrap_or_default();
    let route = |line: &str| {
        let mut words = line.split(' ');
        let (network, to) = (words.next()?.into(), crate::parse_network(words.next()?).ok()?);
        Some(MemberRoute { network, to, member: Hit::NULL, is_taken: words.next()? == "taken" })
    };
    text.lines().filter_map(route).collect()
}

/// Writes the file if it differs, and removes it if there are no routes.
pub fn store(identity: &Path, routes: &[MemberRoute]) -> Result<()> {
    let line = |it: &MemberRoute| {
        format!("{} {} {}\n", it.network, it.to, if it.is_taken { "taken" } else { "local" })
    };
    let path = with_suffix(identity, SUFFIX);
    let text = format!("{HEADING}\n{}", routes.iter().map(line).collect::<String>());
    let outcome = match (routes.is_empty(), fs::read_to_string(&path)) {
        (false, Ok(stored)) if text == stored => Ok(()),
        (false, _) => files::replace(&path, text.as_bytes()),
        (true, Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        (true, _) => fs::remove_file(&path),
    };
    outcome.with_context(|| format!("cannot write {}", path.display()))
}

/// Each network that is taken, with its member.
pub fn taken(routes: &[MemberRoute]) -> impl Iterator<Item = (IpNet, Hit)> {
    routes.iter().filter(|route| route.is_taken).map(|route| (route.to, route.member))
}
