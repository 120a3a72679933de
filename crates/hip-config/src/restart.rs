//! The file from which the next hipd learns what this one was doing. It holds no key.
//!
//! It lies beside the control socket, so it is usually in memory and ends at a reboot, as the
//! applications' connections do. Each line begins with a word and a HIT, and one that cannot be read
//! is skipped, since only time is lost without it.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::{FromStr, SplitWhitespace};

use anyhow::{Context, Result};
use hip_tunnel::filter::{Flow, SHORT_LIFETIME};
use hip_wire::{Hit, InnerAddresses, Transport};

use crate::config::Config;
use crate::{files, os};

const MAX_FILE_LEN: u64 = 64 << 20;

pub struct RestartFile {
    path: PathBuf,
    own: Hit,
}

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub peers: Vec<FormerPeer>,
    /// What each peer has leased to us.
    pub leases: Vec<(Hit, InnerAddresses)>,
    /// Those that we have opened, and whose replies no `allow` rule admits.
    pub flows: Vec<Flow>,
}

/// A host with which there was an association.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FormerPeer {
    pub hit: Hit,
    pub transport: Transport,
    pub remote: SocketAddr,
    /// Whether it was registered with us.
    pub is_client: bool,
}

impl RestartFile {
    pub fn path(config: &Config) -> PathBuf {
        config.socket.with_extension("restart")
    }

    /// `None` in a folder where any user could plant one.
    pub fn of(config: &Config, own: Hit) -> Option<Self> {
        let path = Self::path(config);
        let mode = files::parent(&path).metadata().ok().as_ref().and_then(os::mode)?;
        (mode & 0o002 == 0).then_some(Self { path, own })
    }

    /// Empty if there is no file, or if it is that of another identity.
    pub fn read(&self) -> Result<Contents> {
        let text = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Contents::default()),
            file => file.and_then(|file| files::read_text(file, MAX_FILE_LEN)),
        };
        let text = text.with_context(|| format!("cannot read {}", self.path.display()))?;
        let (mut lines, mut contents) = (text.lines(), Contents::default());
        if lines.next() == Some(&self.heading()) {
            lines.for_each(|line| _ = contents.add(&mut line.split_whitespace()));
        }
        let age = self.path.metadata().and_then(|it| it.modified()).map(|at| at.elapsed());
        if matches!(age, Ok(Ok(age)) if age > SHORT_LIFETIME) {
            contents.flows.retain(Flow::is_tcp);
        }
        Ok(contents)
    }

    pub fn write(&self, contents: &Contents) -> Result<()> {
        files::replace_unsynced(&self.path, &|out| {
            writeln!(out, "{}", self.heading())?;
            contents.write(out)
        })
        .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn heading(&self) -> String {
        format!("hipd restart file, version 1, of {}", self.own)
    }
}

impl Contents {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for FormerPeer { hit, transport, remote, is_client } in &self.peers {
            let kind = if *is_client { "client" } else { "peer" };
            let transport = if *transport == Transport::Raw { "raw" } else { "udp" };
            writeln!(out, "{kind} {hit} {transport} {remote}")?;
        }
        for (hit, lease) in &self.leases {
            write!(out, "lease {hit}")?;
            lease.iter().try_for_each(|address| write!(out, " {address}"))?;
            writeln!(out)?;
        }
        for Flow { peer, addresses, protocol, ports: [ours, theirs] } in &self.flows {
            write!(out, "flow {peer} {protocol} {ours} {theirs}")?;
            addresses.iter().flatten().try_for_each(|address| write!(out, " {address}"))?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn add(&mut self, words: &mut SplitWhitespace<'_>) -> Option<()> {
        fn next<T: FromStr>(words: &mut SplitWhitespace<'_>) -> Option<T> {
            words.next()?.parse().ok()
        }
        let (kind, hit) = (words.next()?, next(words)?);
        match kind {
            "peer" | "client" => {
                let transport =
                    if words.next()? == "raw" { Transport::Raw } else { Transport::Udp };
                let (remote, is_client) = (next(words)?, kind == "client");
                self.peers.push(FormerPeer { hit, transport, remote, is_client });
            }
            "lease" => self.leases.push((hit, std::iter::from_fn(|| next(words)).collect())),
            "flow" => {
                let (protocol, ports) = (next(words)?, [next(words)?, next(words)?]);
                let addresses = match words.next() {
                    Some(ours) => Some([ours.parse().ok()?, next(words)?]),
                    None => None,
                };
                self.flows.push(Flow { peer: hit, addresses, protocol, ports });
            }
            _ => {}
        }
        Some(())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const TEXT: &str = "hipd restart file, version 1, of 2001:22::1
peer 2001:22::2 raw [fe80::1%2]:0
client 2001:22::3 udp 192.0.2.3:4000
lease 2001:22::2 10.139.0.2 fd00::2
flow 2001:22::2 6 40000 22
flow 2001:22::2 17 40001 53 10.139.0.2 192.0.2.53
";

    #[test]
    fn it_is_private_reads_as_written_and_skips_what_is_stale_or_not_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config { socket: folder.path().join("hipd.sock"), ..Config::default() };
        let open = |own: &str| RestartFile::of(&config, own.parse().unwrap());
        let (file, path) = (open("2001:22::1").unwrap(), RestartFile::path(&config));
        assert_eq!(file.read().unwrap(), Contents::default());

        let damage = "later 2001:22::2 1\nflow 2001:22::2 17 1 2 10.139.0.2\npeer 2001:22::4 udp";
        fs::write(&path, format!("{TEXT}{damage}")).unwrap();
        file.write(&file.read().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), TEXT);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);

        let long_ago = std::time::SystemTime::now() - 2 * SHORT_LIFETIME;
        File::options().write(true).open(&path).unwrap().set_modified(long_ago).unwrap();
        let protocols: Vec<u8> = file.read().unwrap().flows.iter().map(|it| it.protocol).collect();
        assert_eq!(protocols, [6]);

        assert_eq!(open("2001:22::9").unwrap().read().unwrap(), Contents::default());
        fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o1777)).unwrap();
        assert!(open("2001:22::1").is_none());
    }
}
