//! A hub, a member and a stranger, between which the fuzzer passes messages of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hip_config::policy::EARLIEST_DATE;
use hip_wire::{Hit, Instant};

use crate::networks::join::Join;
use crate::networks::token::Token;
use crate::networks::{Associations, Networks};

/// The hosts are numbered in that order. Each has an association with each other.
pub struct Trio {
    now: Instant,
    hosts: Vec<Networks>,
    signer: Hit,
}

struct AllUp;

impl Associations for AllUp {
    fn is_up(&self, _: Hit) -> bool {
        true
    }

    fn last_heard(&self, _: Hit) -> Option<Instant> {
        None
    }

    fn is_registered_with(&self, _: Hit) -> bool {
        true
    }
}

impl Trio {
    /// The hub keeps its files in `folder`. The stranger is trying to join with the token that the member
    /// has used up.
    pub fn new(folder: &Path) -> Result<Self> {
        let (now, mut hosts) = (Instant::ZERO, Vec::new());
        let hits: [Hit; 3] = ["2001:22::1".parse()?, "2001:22::2".parse()?, "2001:22::3".parse()?];
        for (hit, folder) in hits.into_iter().zip([Some(folder.into()), None, None]) {
            let mut host = Networks::open(now, hit, folder, || EARLIEST_DATE)?;
            hits.iter().for_each(|&peer| host.handle_established(now, peer));
            hosts.push(host);
        }
        hosts[0].create(now, "home", &["192.0.2.1".into()], Some("hub".into()))?;
        let (authority, directory) = hosts[0].networks[0].as_signer()?;
        let (_, token) = authority.invite(&directory, None, &[], 1, [EARLIEST_DATE, 60], None)?;
        let mut trio = Self { now, hosts, signer: token.signer };
        let join = || {
            Token::parse(&token.encode()?).map(|it| Join::new(now, it, None, "board".into(), None))
        };
        trio.hosts[1].start_join(now, join()?);
        trio.wait(Duration::ZERO)?;
        ensure!(trio.admits(1, 0), "the member has not joined");
        trio.hosts[2].start_join(now, join()?);
        Ok(trio)
    }

    /// What a token that parses is written back as.
    pub fn rewrite_token(text: &str) -> Option<Result<String>> {
        Token::parse(text).ok().map(|token| Ok(token.encode()?.to_string()))
    }

    /// `body` is what follows the signer in a message.
    pub fn send(&mut self, from: usize, to: usize, body: &[u8]) {
        let (from, message) = (self.hosts[from].own, [&self.signer.octets(), body].concat());
        self.hosts[to].handle_message(self.now, from, &message, &AllUp);
    }

    /// Lets time pass, and then the hosts' own messages. Fails if those do not end.
    pub fn wait(&mut self, time: Duration) -> Result<()> {
        self.now = self.now + time;
        for _ in 0..100 {
            let mut sent = Vec::new();
            for host in &mut self.hosts {
                host.handle_timeout(self.now, &AllUp);
                let messages = host.take_effects().take_messages().into_iter();
                sent.extend(messages.map(|(to, message)| (host.own, to, message)));
            }
            if sent.is_empty() {
                return Ok(());
            }
            for (from, to, message) in sent {
                let host = self.hosts.iter_mut().find(|host| host.own == to);
                host.context("a message is for nobody")?
                    .handle_message(self.now, from, &message, &AllUp);
            }
        }
        anyhow::bail!("the hosts answer each other without end")
    }

    /// Whether one host takes the other for a member.
    pub fn admits(&self, host: usize, other: usize) -> bool {
        self.hosts[host].members().admits(self.hosts[other].own)
    }
}
