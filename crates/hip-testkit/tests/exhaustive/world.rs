//! The hosts, the network and the clock: which steps are possible, and what each does.

use std::time::Duration;

use hip_testkit::sim::{A, B, secs};
use hip_wire::{Endpoint, Hit, Instant, State};

use crate::host::{Context, Host};
use crate::monitor::{Monitors, Verdict, ensure};
use crate::network::{Network, Train};
use crate::scenario::Scenario;
use crate::step::{Action, Bound, HOSTS, Step};
use crate::trace::Trace;

/// More steps than this with no tick are a spinning timer, or hosts that answer each other for ever.
const MAX_STEPS_AT_ONCE: usize = 300;
/// Together more than the least hard limit in bytes.
const BURST: [usize; 230] = [1200; 230];

pub(crate) struct World<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) now: Instant,
    pub(crate) hosts: Vec<Host>,
    pub(crate) monitors: Monitors,
    pub(crate) trace: Trace,
    network: Network,
    actions_left: Vec<Action>,
    left: Bound,
    /// The latest action or fault, from which the scenario's window counts.
    disturbed_at: Instant,
    steps_at_once: usize,
    /// Whether one host may have lost the association with no way to tell the other.
    pub(crate) may_be_half_open: bool,
}

impl<'a> World<'a> {
    /// Starts the hosts, and connects them if the scenario begins so.
    pub(crate) fn new(scenario: &'a Scenario, bound: Bound) -> Verdict<Box<Self>> {
        let hosts = 0..2 + usize::from(scenario.has_relay);
        let mut world = Box::new(Self {
            scenario,
            now: Instant::ZERO,
            hosts: hosts.clone().map(|index| Host::new(index, scenario)).collect(),
            monitors: Monitors::new(&scenario.config()),
            trace: Trace::default(),
            network: Network::new(scenario.has_latency),
            actions_left: scenario.actions.to_vec(),
            left: bound,
            disturbed_at: Instant::ZERO,
            steps_at_once: 0,
            may_be_half_open: false,
        });
        hosts.into_iter().try_for_each(|host| world.at(host, Host::start))?;
        world.run_for(secs(1))?;
        if let Some(initiator) = scenario.connected_by {
            world.act(Action::Connect(initiator))?;
            world.run_for(secs(4))?;
            ensure!(world.agree(), Agreement, "the hosts do not connect, with no fault");
        }
        world.disturbed_at = world.now;
        world.trace.seen.clear();
        Ok(world)
    }

    /// Faults come first, which leaves the search the fewest dead ends.
    pub(crate) fn possible_steps(&self) -> Vec<Step> {
        let is_in_window = |at| at <= self.disturbed_at + self.scenario.window;
        let may_tick = self.next_deadline().is_some_and(|at| at > self.now && is_in_window(at));
        let is_quiet = self.network.busy_links(self.now).next().is_none();
        let mut steps = Vec::new();
        if self.left.faults > 0 {
            steps.extend([Step::Reboot(A), Step::Reboot(B)]);
            steps.extend(self.scenario.roaming.iter().map(|&host| Step::Roam(host)));
            for link in self.network.busy_links(self.now) {
                steps.push(Step::Lose(link));
                if self.left.reorderings > 0 {
                    steps.extend([Step::Delay(link), Step::Duplicate(link)]);
                }
            }
            steps.extend((may_tick && !is_quiet).then_some(Step::Timeout));
        }
        steps
            .extend(self.actions_left.iter().copied().filter(|&it| self.allows(it)).map(Step::Act));
        let optional = steps.len();
        steps.extend(self.network.releases());
        let mut served = [false; HOSTS];
        steps.extend(self.due_steps().filter_map(|(host, step)| {
            let is_first = !std::mem::replace(&mut served[host], true);
            (is_first || !self.scenario.has_latency).then_some(step)
        }));
        steps.extend((may_tick && is_quiet).then_some(Step::Tick));
        if steps.len() == optional {
            steps.push(Step::End);
        }
        steps
    }

    /// One of the possible steps with which nothing can interfere before it is taken, if there is any.
    /// It may as well come first.
    pub(crate) fn inevitable(&self, possible: &[Step]) -> Option<Step> {
        let Scenario { has_latency, has_relay, .. } = *self.scenario;
        // With no latency, a packet that is yet to be sent could get to the host first.
        let has_no_race = |step: &Step| match step {
            Step::Deliver(_) => has_latency || !has_relay,
            Step::Timer(_) => has_latency,
            _ => false,
        };
        let actions = self.actions_left.iter().map(|&action| Step::Act(action));
        let others = possible.iter().copied().chain(actions);
        let mut candidates = possible.iter().copied().filter(has_no_race);
        candidates.find(|&step| {
            self.left.faults == 0 && others.clone().all(|it| it == step || it.commutes_with(step))
        })
    }

    pub(crate) fn take(&mut self, step: Step) -> Verdict {
        self.trace.step(self.now, step);
        self.steps_at_once += 1;
        ensure!(self.steps_at_once < MAX_STEPS_AT_ONCE, Timers, "the hosts never come to rest");
        self.left.faults -= usize::from(step.is_fault());
        self.left.reorderings -= usize::from(matches!(step, Step::Delay(_) | Step::Duplicate(_)));
        match step {
            Step::Act(action) => {
                self.actions_left.retain(|&other| other != action);
                self.act(action)?
            }
            Step::Deliver(link) => {
                let train = self.network.deliver(link);
                self.receive(link.to, train)?
            }
            Step::Release(link, index) => {
                let train = self.network.release(link, index);
                self.receive(link.to, train)?
            }
            Step::Timer(host) => self.command(host, |it, now, _| it.handle_timeout(now))?,
            Step::Tick | Step::Timeout => self.advance(self.next_deadline().unwrap()),
            Step::End => self.converge()?,
            Step::Lose(link) => self.trace.packets(&self.network.lose(link)),
            Step::Delay(link) => {
                let train = self.network.lose(link);
                self.trace.packets(&train);
                self.network.put_aside(link, train, false);
            }
            Step::Duplicate(link) => {
                let train = self.network.deliver(link);
                self.network.put_aside(link, train.clone(), true);
                self.receive(link.to, train)?
            }
            Step::Reboot(host) => {
                self.may_be_half_open = true;
                self.at(host, Host::reboot)?
            }
            Step::Roam(host) => self.at(host, Host::roam)?,
        }
        if step.is_fault() || matches!(step, Step::Act(_)) {
            self.disturbed_at = self.now;
        }
        Ok(())
    }

    /// Goes on with no faults, and returns whether `done` came true at a quiet moment within `limit`.
    pub(crate) fn run_until(
        &mut self,
        limit: Duration,
        done: impl Fn(&Self) -> bool,
    ) -> Verdict<bool> {
        self.run(limit, false, done)
    }

    pub(crate) fn run_for(&mut self, span: Duration) -> Verdict {
        self.run(span, false, |_| false).map(drop)
    }

    pub(crate) fn release_delayed(&mut self) -> Verdict {
        self.network.record_tick();
        loop {
            let Some(step) = self.network.releases().next() else { return Ok(()) };
            self.take(step)?;
        }
    }

    /// That of a timer, or of a packet that has yet to cross its link.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let arrivals = self.network.arrivals().map(|(_, at)| at).filter(|&at| at > self.now);
        self.hosts.iter().filter_map(Host::deadline).chain(arrivals).min()
    }

    pub(crate) fn act(&mut self, action: Action) -> Verdict {
        match action {
            Action::Connect(host) => self.command(host, Endpoint::connect),
            Action::Close(host) => {
                // An I2 that it has given up may still arrive, and it has no keys to close that.
                self.may_be_half_open |= match self.hosts[host].state() {
                    State::I1Sent => self.monitors.i2s_of(host) > 0,
                    State::I2Sent => self.monitors.i2s_of(host) > 1,
                    _ => false,
                };
                self.command(host, Endpoint::close)
            }
            Action::Rekey(host, new_dh) => {
                self.monitors.expect_rekey(host);
                self.command(host, |it, now, peer| it.rekey(now, peer, new_dh))
            }
            Action::Send(host, len) => self.at(host, |it, cx| it.send(cx, len)),
            Action::Burst(host) => {
                self.at(host, |it, cx| BURST.iter().for_each(|&len| it.send(cx, len)))
            }
            Action::Move(host, site) => self.at(host, |it, cx| it.move_to(cx, site)),
            Action::Rebind(host) => {
                self.may_be_half_open = true;
                self.at(host, |it, _| it.rebind())
            }
            Action::Wait(seconds) => self.run_for(secs(seconds)),
            Action::Outage(seconds) => {
                self.may_be_half_open = true;
                self.run(secs(seconds), true, |_| false).map(drop)
            }
            Action::Suspend(seconds) => {
                self.may_be_half_open = true;
                self.network.lose_all();
                self.advance(self.now + secs(seconds));
                Ok(())
            }
        }
    }

    fn run(&mut self, limit: Duration, loses: bool, done: impl Fn(&Self) -> bool) -> Verdict<bool> {
        let end = self.now + limit;
        loop {
            if loses {
                self.network.lose_all();
            }
            let due = self.due_steps().next();
            match (due, self.next_deadline().filter(|&at| at <= end)) {
                (Some((_, step)), _) => self.take(step)?,
                _ if done(self) => return Ok(true),
                (_, Some(at)) => self.advance(at),
                (_, None) => {
                    self.advance(end);
                    return Ok(false);
                }
            }
        }
    }

    /// An action that the endpoint would refuse waits until it would not.
    fn allows(&self, action: Action) -> bool {
        match action {
            Action::Close(host) => !matches!(
                self.hosts[host].state(),
                State::Unassociated | State::Closing | State::Closed
            ),
            Action::Rekey(host, _) => self.hosts[host].status().is_some(),
            _ => true,
        }
    }

    /// What happens now if nothing goes wrong, and at which host.
    fn due_steps(&self) -> impl Iterator<Item = (usize, Step)> {
        let is_due = |&host: &usize| self.hosts[host].deadline().is_some_and(|at| at <= self.now);
        let timers = (0..self.hosts.len()).filter(is_due).map(|host| (host, Step::Timer(host)));
        timers.chain(self.network.busy_links(self.now).map(|link| (link.to, Step::Deliver(link))))
    }

    fn advance(&mut self, to: Instant) {
        (self.now, self.steps_at_once) = (to, 0);
        self.network.record_tick();
    }

    fn receive(&mut self, host: usize, train: Train) -> Verdict {
        self.trace.packets(&train);
        self.monitors.record_delay(self.now - train[0].sent_at);
        self.at(host, |it, cx| train.into_iter().for_each(|datagram| it.receive(cx, datagram)))
    }

    fn command<T>(
        &mut self,
        host: usize,
        call: impl FnOnce(&mut Endpoint, Instant, Hit) -> T,
    ) -> Verdict {
        self.at(host, |it, cx| it.command(cx, call))
    }

    fn at(&mut self, host: usize, call: impl FnOnce(&mut Host, &mut Context<'_>)) -> Verdict {
        let Self { now, monitors, trace, .. } = self;
        let mut cx = Context { now: *now, monitors, trace, sent: Vec::new() };
        call(&mut self.hosts[host], &mut cx);
        self.network.send(host, cx.sent.into_iter());
        self.monitors.verdict()
    }
}
