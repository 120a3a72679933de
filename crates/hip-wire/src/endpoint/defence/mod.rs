//! Defence against floods: rate limits, puzzle difficulty and CPU budgets.
//! docs/internals/flood-defence.md gives the whole picture.

mod load;
mod r1_limits;
mod recent_hosts;
mod repeats;

use core::net::IpAddr;
use core::time::Duration;

use self::load::Load;
use self::r1_limits::R1Limits;
pub(super) use self::r1_limits::{HostClass, RemoteHost};
pub(super) use self::recent_hosts::RecentHosts;
use super::config::RECOVERS_QUICKLY;
use super::timing::{LeakyBuckets, SourceKey, SourceLimit};
use super::{Config, Difficulty};
use crate::codec::param::I1Nonce;
use crate::crypto::Hash;
use crate::table::SmallTable;
use crate::{DropReason, Hit, Instant, RateLimiter};

/// Each account has a CPU budget that refills over time and allows a burst of this much.
const CPU_BURST: Duration = Duration::from_secs(4);
/// The cost of a packet that fails a public-key check, which allows ten a second.
const FAILURE_COST: Duration = Duration::from_millis(100);
/// The cost of an exchange, in case the caller reports no times.
const EXCHANGE_COST: Duration = Duration::from_millis(1);
/// CPU time is multiplied by this, so one account gets a third of the CPU at most.
const COST_FACTOR: u32 = 3;
const MAX_ACCOUNTS: usize = 256;
/// The copy of an I1 comes this soon after it, even on a path that reorders.
const COPY_WINDOW: Duration = Duration::from_millis(300);
/// Enough for 3,000 exchanges a second, each with its copy after 20 ms.
const MAX_ANSWERED: usize = 64;

/// Whose CPU budget public-key work is charged to. Nobody can use up another's budget without
/// seeing its packets, except for the two accounts that all unproven R1s share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Account {
    /// I2s with a solved puzzle, and all that a stranger sends later. Those that claim a known HIT
    /// have their own account, so that busy strangers behind the same NAT cannot shut them out.
    Source {
        source: SourceKey,
        is_known: bool,
    },
    /// What known guests send later. Its MAC is right, so no impostor can use up this budget.
    Subscribers(SourceKey),
    /// R1s that carry the nonce of our I1 to this peer.
    R1From(Hit),
    UnprovenR1 {
        is_from_asked_address: bool,
    },
}

pub(crate) struct Defence {
    r1_limits: R1Limits,
    /// The I1s that have lately had an R1.
    answered: LeakyBuckets<(SourceKey, I1Nonce)>,
    load: Load,
    /// The datagram that was handled last was an I1 over the limits. No puzzle would make those fewer.
    has_refused_i1: bool,
    accounts: LeakyBuckets<Account>,
    /// The account of the datagram that was handled last.
    account: Option<Account>,
    /// Anyone can become a guest, so under load they share a rate limit on easy puzzles.
    easy_guests: RateLimiter,
    /// How many associations the guests of each source hold.
    guests: SmallTable<SourceKey, usize>,
    /// The serial number of the latest puzzle, by which a replayed I2 is recognised.
    puzzle_serial: u64,
    /// Limits the signatures that strangers can have us make or check for NOTIFY.
    notify_limit: RateLimiter,
    keepalive_limit: SourceLimit,
    /// How many known hosts have been told, outside the limit on NOTIFY, that they must register again.
    recalled: usize,
}

impl Defence {
    pub(super) fn new(filter_key: [u8; 16], first_serial: [u8; 8]) -> Self {
        Self {
            r1_limits: R1Limits::new(filter_key),
            answered: LeakyBuckets::default(),
            load: Load::default(),
            has_refused_i1: false,
            accounts: LeakyBuckets::default(),
            account: None,
            easy_guests: RateLimiter::new(Duration::from_millis(20), 200),
            guests: SmallTable::new(),
            puzzle_serial: u64::from_be_bytes(first_serial) >> 1,
            notify_limit: RateLimiter::new(Duration::from_millis(100), 20),
            keepalive_limit: SourceLimit::new(Duration::from_millis(500), 10),
            recalled: 0,
        }
    }

    pub(super) fn puzzle_serial(&self) -> u64 {
        self.puzzle_serial
    }

    pub(super) fn next_puzzle_serial(&mut self) -> u64 {
        self.puzzle_serial = self.puzzle_serial.wrapping_add(1);
        self.puzzle_serial
    }

    pub(super) fn allows_notify(&mut self, now: Instant) -> bool {
        self.notify_limit.allows(now)
    }

    /// After a restart, all clients need a NOTIFY within one keepalive interval. This allowance is never
    /// refilled, so forged keepalives gain few signatures from it.
    pub(super) fn allows_recall(&mut self, config: &Config) -> bool {
        let has_room = self.recalled < config.max_registrations;
        self.recalled += usize::from(has_room);
        has_room
    }

    pub(super) fn allows_keepalive(&mut self, now: Instant, source: IpAddr) -> bool {
        self.keepalive_limit.allows(now, source)
    }

    /// The K for a host that is not trusted.
    pub(super) fn difficulty(&self, config: &Config, now: Instant) -> u8 {
        match config.puzzle_difficulty {
            Difficulty::Fixed(difficulty) => difficulty,
            Difficulty::Auto => self.load.difficulty(now),
        }
    }

    /// The K for a host that was lately verified at the address that it now speaks from.
    pub(super) fn trusted_difficulty(&self, config: &Config, now: Instant, is_peer: bool) -> u8 {
        let has_room = is_peer || self.easy_guests.has_token(now);
        if config.puzzle_difficulty == Difficulty::Auto && has_room {
            return load::EASIEST;
        }
        self.difficulty(config, now)
    }

    /// Whether this I1 is a copy of one that has just had its R1 (RFC 7401 §5.3.1).
    pub(super) fn has_answered(
        &self,
        now: Instant,
        from: RemoteHost,
        nonce: Option<I1Nonce>,
    ) -> bool {
        let is_answered = |nonce| !self.answered.level(now, (from.address.into(), nonce)).is_zero();
        RECOVERS_QUICKLY && nonce.is_some_and(is_answered)
    }

    pub(super) fn admit_r1(
        &mut self,
        config: &Config,
        now: Instant,
        hash: &dyn Hash,
        remote_host: RemoteHost,
        nonce: Option<I1Nonce>,
    ) -> Result<(), DropReason> {
        if !self.r1_limits.admit(config, now, hash, remote_host) {
            self.has_refused_i1 = true;
            return Err(DropReason::RateLimited);
        }
        if RECOVERS_QUICKLY && let Some(nonce) = nonce {
            let key = (remote_host.address.into(), nonce);
            self.answered.add(now, key, COPY_WINDOW, config.table_len(MAX_ANSWERED));
        }
        Ok(())
    }

    pub(super) fn begin_datagram(&mut self) {
        (self.account, self.has_refused_i1) = (None, false);
    }

    /// Must be called before public-key work on a packet.
    pub(super) fn admit_work(&mut self, now: Instant, account: Account) -> Result<(), DropReason> {
        if self.accounts.level(now, account) > CPU_BURST {
            return Err(DropReason::RateLimited);
        }
        self.account = Some(account);
        Ok(())
    }

    /// Notes an I2 that gets public-key work.
    pub(super) fn note_i2(&mut self, now: Instant) {
        self.load.note(now, 1, Duration::ZERO);
    }

    pub(super) fn note_failure(&mut self, config: &Config, now: Instant) {
        self.charge(config, now, FAILURE_COST);
    }

    /// An answered R1 went to a host that wanted it, so it no longer counts against any limit.
    pub(super) fn note_exchange(
        &mut self,
        config: &Config,
        now: Instant,
        remote_host: RemoteHost,
        is_trusted_guest: bool,
    ) {
        self.r1_limits.refund(remote_host);
        self.charge(config, now, EXCHANGE_COST);
        if is_trusted_guest {
            self.easy_guests.allows(now);
        }
    }

    pub(super) fn note_effort(&mut self, config: &Config, now: Instant, spent: Duration) {
        if core::mem::take(&mut self.has_refused_i1) {
            return;
        }
        // A process that was stopped meanwhile reports far more than any packet takes.
        let spent = spent.min(Duration::from_secs(1));
        self.load.note(now, 0, spent);
        self.charge(config, now, spent * COST_FACTOR);
        self.account = None;
    }

    pub(super) fn guests_at(&self, source: SourceKey) -> usize {
        self.guests.get(&source).copied().unwrap_or(0)
    }

    pub(super) fn move_guest(&mut self, from: Option<SourceKey>, to: Option<SourceKey>) {
        if let Some(source) = from {
            match self.guests_at(source) {
                0 | 1 => self.guests.remove(&source),
                count => self.guests.insert(source, count - 1),
            };
        }
        if let Some(source) = to {
            *self.guests.entry(source).or_default() += 1;
        }
    }

    fn charge(&mut self, config: &Config, now: Instant, cost: Duration) {
        if let Some(account) = self.account {
            self.accounts.add(now, account, cost, config.table_len(MAX_ACCOUNTS));
        }
    }
}
