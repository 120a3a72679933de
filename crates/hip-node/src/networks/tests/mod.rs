//! Hosts whose messages pass over a link with a virtual clock and seeded loss.

mod dates;
mod joining;
mod names;
mod presence;
mod replication;
mod storage;

use std::cell::Cell;
use std::future::Future;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};

use hip_control::call::Call;
use hip_control::network::{Action, Secret};
use hip_control::protocol::Request;
use hip_crypto::{Identity, KeyAlgorithm, SystemRandom};
use serde_json::Value;
use tempfile::TempDir;

use super::directory::{Member, Version};
use super::message::Refusal;
use super::patch::Patch;
use super::*;

const HUB: usize = 0;
const START_DATE: u64 = 1_800_000_000;
const DAY: u64 = 86_400;
const DELAY: Duration = Duration::from_millis(20);

thread_local! {
    static DATE: Cell<u64> = const { Cell::new(START_DATE) };
}

type Answer = Pin<Box<dyn Future<Output = Result<Value>>>>;

fn hit(host: usize) -> Hit {
    format!("2001:22::{:x}:{:x}", host >> 16, (host & 0xffff) + 1).parse().unwrap()
}

/// The hosts with which one has an association.
#[derive(Default)]
struct Links(HashSet<Hit>);

impl Links {
    fn of(host: &Networks) -> Self {
        Self(host.associated.clone())
    }
}

impl Associations for Links {
    fn is_up(&self, peer: Hit) -> bool {
        self.0.contains(&peer)
    }

    fn last_heard(&self, _: Hit) -> Option<Instant> {
        None
    }

    fn is_registered_with(&self, _: Hit) -> bool {
        true
    }
}

struct World {
    now: Instant,
    folder: TempDir,
    hosts: Vec<Networks>,
    /// Each with its sender and its receiver.
    in_flight: VecDeque<(Instant, usize, usize, Vec<u8>)>,
    loss: f64,
    random: fastrand::Rng,
    bytes: usize,
}

impl World {
    /// The first host is the hub of `home`, and the others are connected to it.
    fn new(count: usize, seed: u64) -> Self {
        DATE.set(START_DATE);
        let (folder, random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let mut world = Self {
            now: Instant::ZERO,
            folder,
            hosts: Vec::new(),
            in_flight: VecDeque::new(),
            loss: 0.0,
            random,
            bytes: 0,
        };
        world.hosts = (0..count).map(|host| world.open(host)).collect();
        world.create(HUB, "home");
        (1..count).for_each(|host| world.connect(host, HUB));
        world
    }

    fn path(&self, host: usize) -> PathBuf {
        self.folder.path().join(host.to_string())
    }

    fn open(&self, host: usize) -> Networks {
        Networks::open(self.now, hit(host), Some(self.path(host)), || DATE.get()).unwrap()
    }

    fn create(&mut self, host: usize, name: &str) {
        let action = Action::Create {
            name: name.into(),
            addresses: vec!["192.0.2.1".into()],
            host: Some("hub".into()),
        };
        self.ask(host, action).unwrap();
    }

    fn connect(&mut self, a: usize, b: usize) {
        [(a, b), (b, a)]
            .into_iter()
            .for_each(|(at, peer)| self.hosts[at].handle_established(self.now, hit(peer)));
    }

    fn disconnect(&mut self, a: usize, b: usize) {
        [(a, b), (b, a)]
            .into_iter()
            .for_each(|(at, peer)| self.hosts[at].handle_closed(self.now, hit(peer), None));
    }

    /// The host loses its associations, and keeps only its files.
    fn restart(&mut self, host: usize) {
        (0..self.hosts.len()).for_each(|other| self.disconnect(host, other));
        self.hosts[host] = self.open(host);
    }

    fn step(&mut self) {
        for (from, host) in self.hosts.iter_mut().enumerate() {
            host.handle_timeout(self.now, &Links::of(host));
            for (to, message) in host.take_effects().take_messages() {
                assert!(message.len() <= 1200);
                self.bytes += message.len();
                if host.associated.contains(&to) && self.random.f64() >= self.loss {
                    self.in_flight.push_back((
                        self.now + DELAY,
                        from,
                        usize::from(to.octets()[15]) - 1,
                        message,
                    ));
                }
            }
        }
        self.now = self.now + DELAY;
        while let Some((_, from, to, message)) =
            self.in_flight.pop_front_if(|(at, ..)| *at <= self.now)
        {
            self.deliver(from, to, &message);
        }
    }

    fn deliver(&mut self, from: usize, to: usize, message: &[u8]) {
        let links = Links::of(&self.hosts[to]);
        self.hosts[to].handle_message(self.now, hit(from), message, &links);
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) {
        let limit = self.now + Duration::from_secs(600);
        while !is_done(self) {
            assert!(self.now < limit, "stalled");
            self.step();
        }
    }

    fn run_for(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        self.run_until(|world| world.now >= end);
    }

    fn begin(&mut self, host: usize, action: Action) -> Answer {
        let (call, answer) = Call::new(Request::Host);
        let links = Links::of(&self.hosts[host]);
        self.hosts[host].handle_request(self.now, None, action, &links, call.reply);
        Box::pin(answer)
    }

    fn finish(&mut self, mut answer: Answer) -> Result<Value, String> {
        let mut outcome = Poll::Pending;
        self.run_until(|_| {
            outcome = pin!(&mut answer).poll(&mut std::task::Context::from_waker(Waker::noop()));
            outcome.is_ready()
        });
        let Poll::Ready(outcome) = outcome else { unreachable!() };
        outcome.map_err(|error| error.to_string())
    }

    fn ask(&mut self, host: usize, action: Action) -> Result<Value, String> {
        let answer = self.begin(host, action);
        self.finish(answer)
    }

    fn invite(&mut self, hub: usize, name: Option<&str>, uses: u32) -> String {
        let action = Action::Invite {
            name: name.map(Into::into),
            groups: Vec::new(),
            uses,
            lifetime: DAY,
            member_for: None,
        };
        self.ask(hub, action).unwrap()["token"].as_str().unwrap().into()
    }

    fn join(&mut self, host: usize, token: &str) -> Result<Value, String> {
        self.ask(host, join(token, None))
    }

    fn enrol(&mut self, host: usize, name: &str) {
        let token = self.invite(HUB, Some(name), 1);
        self.join(host, &token).unwrap();
    }

    fn remove(&mut self, name: &str) -> Result<Value, String> {
        self.ask(HUB, Action::RemoveMember { member: name.into() })
    }

    fn admits(&self, host: usize, other: usize) -> bool {
        self.hosts[host].members().admits(hit(other))
    }

    fn directory(&self, host: usize) -> &Directory {
        self.hosts[host].networks[0].directory().unwrap()
    }

    fn key(&self) -> Identity {
        hip_config::identity::load(&self.path(HUB).join("home.pem")).unwrap()
    }

    /// Adds members that have no host, and restarts the hub.
    fn enlist(&mut self, hosts: std::ops::Range<usize>) -> Directory {
        let mut contents = self.directory(HUB).to_edit();
        let member = |host| Member {
            hit: hit(host),
            name: format!("board-{host}"),
            groups: vec!["members".into()],
            expires: None,
        };
        contents.members.extend(hosts.map(member));
        let crowd = Directory::sign(&self.key(), 2, START_DATE, &contents).unwrap();
        std::fs::write(self.path(HUB).join("home.directory"), &**crowd.bytes()).unwrap();
        self.restart(HUB);
        crowd
    }

    fn warnings(&self, host: usize) -> String {
        self.hosts[host].warnings().concat()
    }
}

fn join(token: &str, name: Option<&str>) -> Action {
    Action::Join { token: Secret(token.to_owned().into()), name: name.map(Into::into) }
}

#[track_caller]
fn assert_fails(outcome: Result<Value, String>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.contains(cause), "{error}");
}
