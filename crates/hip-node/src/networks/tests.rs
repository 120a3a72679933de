//! Hosts whose messages pass over a link with a virtual clock and seeded loss.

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
            host.handle_timeout(self.now, &|_| true);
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
            self.hosts[to].handle_message(self.now, hit(from), &message);
        }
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
        self.hosts[host].handle_request(self.now, None, action, &|_| None, call.reply);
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

#[test]
fn joins_and_removals_reach_everyone_over_a_lossy_link() {
    for seed in 0..20 {
        let mut world = World::new(5, seed);
        world.loss = 0.3;
        let token = world.invite(HUB, Some("board"), 4);
        let answers: Vec<_> = (1..5).map(|host| world.begin(host, join(&token, None))).collect();
        let names: HashSet<_> =
            answers.into_iter().map(|it| world.finish(it).unwrap()["name"].to_string()).collect();
        assert_eq!(names.len(), 4);
        world.run_until(|world| (2..5).all(|host| world.admits(1, host) && world.admits(host, 1)));

        // The last one is offline meanwhile.
        world.restart(4);
        world.remove(&hit(1).to_string()).unwrap();
        world.run_until(|world| !world.admits(2, 1) && !world.admits(3, 1));
        assert!(world.admits(4, 1));
        world.restart(1);
        [1, 4].into_iter().for_each(|host| world.connect(host, HUB));
        world.run_until(|world| {
            !world.admits(4, 1) && world.warnings(1).contains("has removed this host")
        });
    }
}

#[test]
fn a_member_that_has_missed_some_joins_hears_of_them_ahead_of_a_relayed_call() {
    let mut world = World::new(4, 0);
    world.enrol(1, "board");
    world.run_for(1);
    assert!(world.hosts[HUB].handle_call_to(hit(1)).is_empty());
    // The hub's messages to it are lost meanwhile.
    let board = std::mem::replace(
        &mut world.hosts[1],
        Networks::open(world.now, hit(1), None, || 0).unwrap(),
    );
    world.enrol(2, "laptop");
    world.enrol(3, "phone");
    world.hosts[1] = board;
    assert!(!world.admits(1, 2));
    for (_, message) in world.hosts[HUB].handle_call_to(hit(1)) {
        world.hosts[1].handle_message(world.now, hit(HUB), &message);
    }
    assert!(world.admits(1, 2) && world.admits(1, 3));
}

#[test]
fn every_member_has_its_turn_while_changes_keep_coming() {
    let (mut replica, mut out) = (replica::Replica::new("home", hit(HUB)), Default::default());
    for turn in 0..4 {
        let now = Instant::ZERO + DELAY * turn;
        (1..=1000).for_each(|member| replica.announce_change(now, hit(member), 1));
        replica.handle_timeout(now, &mut out);
    }
    assert_eq!(out.0.iter().map(|(to, _)| to).collect::<HashSet<_>>().len(), 1000);
}

#[test]
fn a_token_that_cannot_be_used_says_why() {
    let mut world = World::new(4, 0);
    let last = world.invite(HUB, None, 1);
    let racers = [1, 2].map(|host| world.begin(host, join(&last, Some(&format!("h{host}")))));
    let [first, second] = racers.map(|answer| world.finish(answer));
    assert_eq!(first.unwrap()["name"], "h1");
    assert_fails(second, "used up");

    let token = world.invite(HUB, None, 1);
    for name in ["h1", "members"] {
        assert_fails(world.ask(2, join(&token, Some(name))), "has that name");
    }
    let mut guess = Token::parse(&token).unwrap();
    guess.secret[0] ^= 1;
    assert_fails(world.join(2, &guess.encode().unwrap()), "does not know this token");
    let id = ledger::hash(&Token::parse(&token).unwrap().secret)[..8].into();
    world.ask(HUB, Action::Revoke { id }).unwrap();
    assert_fails(world.join(2, &token), "revoked");
    let token = world.invite(HUB, None, 1);
    DATE.set(START_DATE + DAY);
    assert_fails(world.join(2, &token), "expired");

    let earlier = world.invite(HUB, None, 9);
    world.remove("h1").unwrap();
    world.run_for(1);
    assert_fails(world.join(1, &earlier), "has removed this host");
    world.enrol(1, "again");
    let earlier = world.invite(HUB, None, 9);
    world.ask(1, Action::Leave).unwrap();
    assert_fails(world.join(1, &earlier), "needs a new invitation");
    let (stored, secret) = (
        std::fs::read(world.path(HUB).join("home.ledger")).unwrap(),
        Token::parse(&earlier).unwrap().secret,
    );
    assert!(stored.windows(secret.len()).all(|bytes| bytes != *secret));
}

#[test]
fn a_host_gets_one_guess_a_second() {
    let mut world = World::new(2, 0);
    let (mut outbox, signer) = (message::Outbox::default(), world.key().hit());
    outbox.send(
        hit(HUB),
        signer,
        Body::Join { secret: [1; 16].into(), name: None, host: "x".into() },
    );
    for tenth in 0..20 {
        world.hosts[HUB].handle_message(
            world.now + Duration::from_millis(100 * tenth),
            hit(1),
            &outbox.0[0].1,
        );
    }
    assert_eq!(world.hosts[HUB].take_effects().take_messages().len(), 2);
}

#[test]
fn a_join_that_is_cut_off_at_any_point_can_be_repeated() {
    for (steps, crashed) in (0..8).flat_map(|steps| [(steps, HUB), (steps, 1)]) {
        let mut world = World::new(2, 0);
        let token = world.invite(HUB, Some("board"), 1);
        drop(world.begin(1, join(&token, None)));
        (0..steps).for_each(|_| world.step());
        world.restart(crashed);
        world.connect(1, HUB);
        assert_eq!(world.join(1, &token).unwrap()["name"], "board");
        assert_eq!(world.directory(HUB).contents().members.len(), 2);
    }
}

#[test]
fn a_change_that_cannot_be_stored_does_not_happen() {
    for file in ["home.ledger", "home.directory"] {
        let mut world = World::new(3, 0);
        world.enrol(1, "first");
        let (token, path) = (world.invite(HUB, Some("second"), 1), world.path(HUB).join(file));
        let stored = std::fs::read(&path).unwrap();
        std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
        assert_fails(world.join(2, &token), "could not add this host");
        assert_fails(world.remove("first"), "cannot write");
        assert!(world.admits(HUB, 1) && !world.admits(HUB, 2));

        std::fs::remove_dir(&path).and_then(|()| std::fs::write(&path, stored)).unwrap();
        world.restart(HUB);
        world.connect(2, HUB);
        world.join(2, &token).unwrap();
        assert!(world.admits(HUB, 1));
    }
}

#[test]
fn a_hub_from_an_old_backup_takes_the_latest_directory_from_a_member() {
    // Changes before a member is back leave the hub behind it, level with it, or ahead.
    for (changes, loss) in (0..5).flat_map(|changes| [(changes, 0.0), (changes, 0.3)]) {
        let mut world = World::new(4, changes);
        world.enrol(1, "stolen");
        let token = world.invite(HUB, None, 5);
        let paths = ["home.ledger", "home.directory"].map(|it| world.path(HUB).join(it));
        let backup = paths.map(|path| (std::fs::read(&path).unwrap(), path));
        world.remove("stolen").unwrap();
        world.enrol(2, "later");
        backup.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
        world.restart(HUB);
        for _ in 0..changes {
            world
                .ask(HUB, Action::SetHub { member: None, addresses: vec!["192.0.2.9".into()] })
                .unwrap();
        }
        world.restart(HUB);
        world.loss = loss;
        [2, 3].into_iter().for_each(|host| world.connect(host, HUB));
        world.run_until(|world| world.directory(HUB).bytes() == world.directory(2).bytes());
        assert!(world.admits(HUB, 2) && !world.admits(HUB, 1) && !world.admits(2, 1));
        assert!(world.warnings(HUB).contains("older than a member's"));
        assert_eq!(world.directory(2).hubs()[0].addresses.len(), 1 + usize::from(changes > 0));
        assert_fails(world.join(3, &token), "revoked");
    }
}

#[test]
fn a_member_that_cannot_store_a_removal_does_not_undo_it_by_restarting() {
    let mut world = World::new(3, 0);
    world.enrol(1, "board");
    world.enrol(2, "stolen");
    world.run_for(1);
    // A folder in the file's place fails each write, and can be renamed as the file could.
    let (path, stored) = (world.path(1).join("home.directory"), world.directory(1).bytes().clone());
    std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
    world.remove("stolen").unwrap();
    world.run_until(|world| !world.admits(1, 2));
    let outdated = path.with_extension("outdated");
    std::fs::remove_dir(&outdated).and_then(|()| std::fs::write(&outdated, &*stored)).unwrap();
    world.restart(1);
    assert!(!world.admits(1, 2));
    world.connect(1, HUB);
    world.run_until(|world| world.admits(1, HUB));
    assert!(!world.admits(1, 2) && !outdated.exists());
}

#[test]
fn a_date_in_the_future_ends_with_the_hubs_wrong_clock() {
    let mut world = World::new(2, 0);
    DATE.set(START_DATE + 3650 * DAY);
    world.run_for(60);
    world.enrol(1, "board");
    DATE.set(START_DATE);
    world.restart(HUB);
    world.connect(1, HUB);
    world.run_until(|world| world.directory(1).signed_at == START_DATE);
}

#[test]
fn a_token_from_a_file_outlasts_a_hub_that_fails_for_a_while() {
    let mut world = World::new(2, 0);
    let (token, ledger) = (world.invite(HUB, None, 1), world.path(HUB).join("home.ledger"));
    std::fs::remove_file(&ledger).and_then(|()| std::fs::create_dir(&ledger)).unwrap();
    let file = world.folder.path().join("token");
    std::fs::write(&file, token).unwrap();
    world.hosts[1].join_from_file(world.now, &file).unwrap();
    world.run_for(5);
    assert!(!world.admits(1, HUB));
    std::fs::remove_dir(&ledger).unwrap();
    world.run_until(|world| world.admits(1, HUB));
}

#[test]
fn a_directory_that_is_forged_older_or_of_another_network_is_refused() {
    let mut world = World::new(3, 0);
    world.enrol(1, "board");
    let (key, serial) = (world.key(), world.directory(1).serial);
    let stranger =
        Identity::generate(KeyAlgorithm::default(), &mut SystemRandom::new().unwrap()).unwrap();
    let mut contents = world.directory(1).to_edit();
    contents.members.push(Member {
        hit: hit(2),
        name: "intruder".into(),
        groups: Vec::new(),
        expires: None,
    });
    let sign = |key, serial, contents: &_| {
        Directory::sign(key, serial, START_DATE, contents).unwrap().bytes().to_vec()
    };
    let (good, mut renamed) = (sign(&key, serial + 1, &contents), contents.clone());
    renamed.settings.name = "other".into();
    let mut bad = vec![
        sign(&stranger, serial + 1, &contents),
        sign(&key, serial, &contents),
        sign(&key, serial + 1, &renamed),
    ];
    bad.extend((0..good.len()).map(|at| {
        let mut damaged = good.clone();
        damaged[at] ^= 1;
        damaged
    }));
    let mut offer = |from, bytes: Vec<u8>| {
        let mut outbox = message::Outbox::default();
        outbox.send(
            hit(1),
            key.hit(),
            Body::Chunk { of: serial + 1, offset: 0, total: bytes.len() as u32, bytes },
        );
        world.hosts[1].handle_message(world.now, hit(from), &outbox.0[0].1);
        world.admits(1, 2)
    };
    assert!(!bad.into_iter().any(|bytes| offer(HUB, bytes)));
    assert!(!offer(2, good.clone()) && offer(HUB, good));

    // Nor can another member expel us, or fetch the directory from us.
    for body in
        [Body::Refused(Refusal::Removed), Body::Get { have: Version::default(), of: 0, offset: 0 }]
    {
        let mut outbox = message::Outbox::default();
        outbox.send(hit(1), key.hit(), body);
        world.hosts[1].take_effects();
        world.hosts[1].handle_message(world.now, hit(2), &outbox.0[0].1);
        assert!(world.admits(1, HUB) && world.hosts[1].take_effects().take_messages().is_empty());
    }
}

#[test]
fn random_messages_change_nothing() {
    let mut world = World::new(3, 1);
    world.enrol(1, "board");
    let (signer, serial) = (world.key().hit(), world.directory(HUB).serial);
    for _ in 0..20_000 {
        let random = &mut world.random;
        // All kinds but Leave and Refused, which these senders are entitled to.
        let mut message = [&signer.octets()[..], &[random.u8(..5)]].concat();
        message.extend(
            (0..random.usize(..24))
                .map(|_| [random.u8(..3), random.u8(..), 255][random.usize(..3)]),
        );
        let (from, to) = [(1, HUB), (2, HUB), (HUB, 1)][random.usize(..3)];
        world.hosts[to].handle_message(world.now, hit(from), &message);
        world.hosts[to].take_effects();
    }
    assert_eq!([HUB, 1].map(|host| world.directory(host).serial), [serial; 2]);
    world.run_for(2);
    world.enrol(2, "next");
    world.run_until(|world| world.admits(1, 2));
}

#[test]
fn among_ten_thousand_members_a_change_costs_less_than_a_kibibyte() {
    let mut world = World::new(3, 0);
    let mut contents = world.directory(HUB).to_edit();
    let member = |host| Member {
        hit: hit(host),
        name: format!("board-{host}"),
        groups: vec!["members".into()],
        expires: None,
    };
    contents.members.extend((256..10_256).map(member));
    let crowd = Directory::sign(&world.key(), 2, START_DATE, &contents).unwrap();
    std::fs::write(world.path(HUB).join("home.directory"), &**crowd.bytes()).unwrap();
    world.restart(HUB);
    world.connect(1, HUB);
    world.loss = 0.05;
    world.enrol(1, "laptop");
    world.loss = 0.0;
    world.run_for(20);

    let rule = Action::AddRule {
        from: "board-300".into(),
        to: "laptop".into(),
        ports: vec!["tcp/22".into()],
        expires: None,
    };
    for change in [
        rule,
        Action::RemoveMember { member: "board-9000".into() },
        Action::RemoveMember { member: "board-300".into() },
    ] {
        world.bytes = 0;
        world.ask(HUB, change).unwrap();
        world.run_for(20);
        assert_eq!(world.directory(1).bytes(), world.directory(HUB).bytes());
        assert!(world.bytes < 512, "{}", world.bytes);
    }
    assert_eq!(
        Patch::between(&crowd, world.directory(1)).apply(crowd.bytes()).unwrap(),
        **world.directory(1).bytes()
    );
}

#[test]
fn rules_members_and_directories_end_on_their_dates_even_without_a_clock() {
    let mut world = World::new(3, 0);
    world.enrol(1, "board");
    world.enrol(2, "guest");
    world.hosts[1].clock = || 0;
    let (end, ports) = (START_DATE + 60, vec!["tcp/22".to_owned()]);
    world.ask(HUB, Action::RemoveRule { id: 1 }).unwrap();
    world
        .ask(
            HUB,
            Action::AddRule { from: "guest".into(), to: "board".into(), ports, expires: Some(end) },
        )
        .unwrap();
    world
        .ask(
            HUB,
            Action::SetMember {
                member: "guest".into(),
                name: None,
                groups: None,
                routes: None,
                expires: Some(end + 60),
            },
        )
        .unwrap();
    let allowed =
        |world: &World| world.hosts[1].members().allow(hit(2), None).map(|list| list.len());
    world.run_for(1);
    assert_eq!(allowed(&world), Some(1));
    DATE.set(end);
    world.run_until(|world| allowed(world) == Some(0));
    DATE.set(end + 60);
    world.run_until(|world| {
        allowed(world).is_none() && world.warnings(2).contains("membership has expired")
    });

    // The hub signs anew each day. A member that is cut off from it admits nobody after 30 days.
    world.hosts[1].clock = || DATE.get();
    world.disconnect(1, HUB);
    DATE.set(START_DATE + 31 * DAY);
    assert!(!world.admits(1, HUB) && world.warnings(1).contains("admits nobody"));
    assert!(world.hosts[1].members().peer(hit(HUB)).is_some());
    world.run_for(300);
    world.connect(1, HUB);
    world.run_until(|world| world.admits(1, HUB));
}

#[test]
fn one_network_neither_renames_nor_admits_in_another() {
    let mut world = World::new(5, 0);
    world.enrol(1, "laptop");
    world.enrol(2, "board");
    world.create(3, "alpha");
    for (host, name) in [(1, "laptop"), (4, "board"), (2, "renamed")] {
        let token = world.invite(3, Some(name), 1);
        world.connect(host, 3);
        world.join(host, &token).unwrap();
    }
    world.run_for(2);
    world.restart(1);
    let members = world.hosts[1].members();
    let found =
        ["board", "board.home", "board.alpha", "renamed.home"].map(|name| members.hit_of(name));
    assert_eq!(found, [None, Some(hit(2)), Some(hit(4)), None]);
    assert_eq!(members.name(hit(2), |_| false).unwrap(), "board.home");
    assert!(!world.admits(HUB, 4) && !world.admits(4, HUB));
    assert_fails(world.ask(1, Action::Members), "--network");
}

#[test]
fn a_directory_is_a_list_of_subscribers_without_its_hubs() {
    let mut world = World::new(4, 1);
    world.enrol(1, "staff");
    world.enrol(2, "guest");
    let action =
        serde_json::json!({ "set_member": { "member": "guest", "expires": START_DATE + DAY } });
    world.ask(HUB, serde_json::from_value(action).unwrap()).unwrap();

    let file = File::open(world.path(HUB).join("home.directory")).unwrap();
    let (list, _) = policy::List::read(file, world.key().hit(), 0).unwrap().unwrap();
    let admitted = |date| [0, 1, 2, 3].map(|host| list.check(hit(host), hit(9), date).is_ok());
    assert_eq!(admitted(START_DATE + DAY - 1), [false, true, true, false]);
    assert_eq!(admitted(START_DATE + DAY), [false, true, false, false]);
    assert_eq!(admitted(world.directory(HUB).expires), [false; 4]);
}

#[test]
fn a_voucher_gives_its_time_once_and_an_older_one_gives_more() {
    let mut world = World::new(2, 1);
    let [first, second, third] = [(); 3].map(|()| {
        let (groups, member_for) = (Vec::new(), Some(100));
        let action = Action::Invite { name: None, groups, uses: 1, lifetime: DAY, member_for };
        world.ask(HUB, action).unwrap()["token"].as_str().unwrap().to_owned()
    });
    let end = |world: &World| world.directory(HUB).member(hit(1)).and_then(|it| it.expires);
    DATE.set(START_DATE + 10);
    world.join(1, &first).unwrap();
    assert_eq!(end(&world), Some(START_DATE + 110));
    DATE.set(START_DATE + 110);
    world.run_until(|world| world.warnings(1).contains("membership has expired"));
    assert_fails(world.join(1, &first), "membership has expired");
    world.ask(1, join(&second, Some("guest"))).unwrap();
    assert_eq!(end(&world), Some(START_DATE + 210));

    world.remove("guest").unwrap();
    world.run_until(|world| !world.admits(1, HUB));
    assert_fails(world.join(1, &third), "removed");
}
