//! The data relay's forwarding of ESP, which it cannot read (RFC 9028 §4.12).

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use crate::{DropReason, Hit, Instant, Path};

const DAY: Duration = Duration::from_secs(86_400);
/// Accounts are kept for hosts that have left, so that they come back to their quota and their count.
const MAX_IDLE_ACCOUNTS: usize = 4096;

/// What may be forwarded for one client, from [`Event::Relay`](crate::Event::Relay).
#[derive(Clone, Debug)]
pub struct RelayRules {
    pub(crate) client: Hit,
    pub(crate) quota: Option<u64>,
    pub(crate) rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) spi: u32,
    pub(crate) from: Path,
    pub(crate) to: Path,
    /// `from` is the client itself, which has proved that it is there.
    pub(crate) is_outbound: bool,
}

/// Says where a relay sends each ESP packet. It can live on another thread than the endpoint.
#[derive(Debug, Default)]
pub struct DataRelay {
    routes: BTreeMap<Key, (Hit, Path)>,
    accounts: BTreeMap<Hit, Account>,
    /// How many accounts have no rules.
    idle_accounts: usize,
}

type Key = (u32, Option<u16>, SocketAddr);

#[derive(Debug, Default)]
struct Account {
    keys: Vec<Key>,
    quota: Option<u64>,
    /// The part of the quota that is used up. It comes back evenly over a day.
    spent: u64,
    refilled_at: Instant,
    /// The bytes forwarded in both directions.
    relayed: u64,
}

impl DataRelay {
    /// Replaces the rules of one client.
    pub fn update(&mut self, now: Instant, RelayRules { client, quota, rules }: RelayRules) {
        let old = self.accounts.remove(&client);
        self.idle_accounts -= usize::from(old.as_ref().is_some_and(|old| old.keys.is_empty()));
        let mut account = old.unwrap_or_default();
        account.refill(now);
        account.quota = quota;
        for key in account.keys.drain(..) {
            if self.routes.get(&key).is_some_and(|&(owner, _)| owner == client) {
                self.routes.remove(&key);
            }
        }
        for Rule { spi, from, to, is_outbound } in rules {
            let key = (spi, from.relay_port, from.remote);
            // One client cannot take over the packets of another.
            if is_outbound || self.routes.get(&key).is_none_or(|&(owner, _)| owner == client) {
                self.routes.insert(key, (client, to));
                account.keys.push(key);
            }
        }
        if account.keys.is_empty() {
            if account.relayed == 0 {
                return;
            }
            self.make_room_for_idle_account(now);
            self.idle_accounts += 1;
        }
        self.accounts.insert(client, account);
    }

    /// Where to send ESP of `len` bytes in all, which came on `arrival` with this SPI.
    ///
    /// The error is [`DropReason::NoPermission`] or [`DropReason::QuotaSpent`].
    pub fn route(
        &mut self,
        now: Instant,
        arrival: Path,
        spi: u32,
        len: usize,
    ) -> Result<Path, DropReason> {
        let key = (spi, arrival.relay_port, arrival.remote);
        let &(client, path) = self.routes.get(&key).ok_or(DropReason::NoPermission)?;
        let account = self.accounts.get_mut(&client).ok_or(DropReason::NoPermission)?;
        if let Some(quota) = account.quota {
            account.refill(now);
            let spent = account.spent.saturating_add(len as u64);
            account.spent =
                Some(spent).filter(|&spent| spent <= quota).ok_or(DropReason::QuotaSpent)?;
        }
        account.relayed += len as u64;
        Ok(path)
    }

    /// Whether nothing at all may be forwarded.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    /// The clients that have used some of their quota, with the bytes that are left of it.
    pub fn quotas_left(&mut self, now: Instant) -> impl Iterator<Item = (Hit, u64)> {
        self.accounts.iter_mut().filter_map(move |(&client, account)| {
            account.refill(now);
            Some((client, account.quota?.saturating_sub(account.spent)))
        })
    }

    /// The bytes forwarded for each client, in both directions. The count of one that has left is
    /// kept while there is room.
    pub fn relayed_bytes(&self) -> impl Iterator<Item = (Hit, u64)> {
        self.accounts.iter().map(|(&client, account)| (client, account.relayed))
    }

    fn make_room_for_idle_account(&mut self, now: Instant) {
        if self.idle_accounts < MAX_IDLE_ACCOUNTS {
            return;
        }
        let idle_accounts = self.accounts.iter_mut().filter(|(_, account)| account.keys.is_empty());
        let least = idle_accounts.map(|(&client, account)| (account.refill(now), client)).min();
        self.idle_accounts -=
            least.and_then(|(_, client)| self.accounts.remove(&client)).iter().count();
    }
}

impl Account {
    /// Returns how much of the quota is still used up.
    fn refill(&mut self, now: Instant) -> u64 {
        let elapsed = (now - self.refilled_at).as_secs();
        if elapsed > 0 {
            let quota = u128::from(self.quota.unwrap_or(u64::MAX));
            let earned = quota * u128::from(elapsed) / u128::from(DAY.as_secs());
            // A small quota earns less than a byte in a second, so the time must add up.
            if earned > 0 {
                self.spent = self.spent.saturating_sub(u64::try_from(earned).unwrap_or(u64::MAX));
                self.refilled_at = self.refilled_at + Duration::from_secs(elapsed);
            }
        }
        self.spent
    }
}
