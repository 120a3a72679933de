//! The choices that the search makes, and which of them commute.

use std::fmt;

use hip_testkit::sim::Site;

pub(crate) const HOSTS: usize = 3;
pub(crate) const NAMES: [&str; HOSTS] = ["A", "B", "relay"];

/// The packets from one host to another, which arrive in order unless a fault says otherwise.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Link {
    pub(crate) from: usize,
    pub(crate) to: usize,
}

impl Link {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..HOSTS * HOSTS).map(|index| Self { from: index / HOSTS, to: index % HOSTS })
    }

    pub(crate) fn index(self) -> usize {
        self.from * HOSTS + self.to
    }
}

/// Something that a scenario lets happen at any moment.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Connect(usize),
    Close(usize),
    /// With Diffie-Hellman, or without.
    Rekey(usize, bool),
    /// The application sends one message of this length.
    Send(usize, usize),
    /// The application sends more than one key may protect.
    Burst(usize),
    Move(usize, Site),
    /// The host's NAT forgets its mappings.
    Rebind(usize),
    /// For so many seconds all goes well, but delayed packets stay away.
    Wait(u64),
    /// For so many seconds the network loses all but the delayed packets.
    Outage(u64),
    /// The clock jumps by so many seconds, and no timer runs meanwhile.
    Suspend(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Act(Action),
    /// The link's oldest packet arrives.
    Deliver(Link),
    /// The link's delayed packet with this index arrives.
    Release(Link, usize),
    /// The host runs the timers that are due.
    Timer(usize),
    /// With nothing left to do now, the clock goes to the next deadline.
    Tick,
    /// The faults stop, and the hosts must converge.
    End,

    // The faults.
    Lose(Link),
    /// The oldest packet is put aside, to arrive after a later one or after a tick.
    Delay(Link),
    /// The oldest packet arrives, and a copy is put aside.
    Duplicate(Link),
    /// A tick, although a packet could arrive first.
    Timeout,
    Reboot(usize),
    /// The host gets a new address at the same kind of site.
    Roam(usize),
}

/// The most faults in one run.
#[derive(Clone, Copy)]
pub(crate) struct Bound {
    pub(crate) faults: usize,
    /// How many of them may delay or duplicate a packet. These cost the most, since such a packet can
    /// arrive at any later step.
    pub(crate) reorderings: usize,
}

pub(crate) const fn bound(faults: usize, reorderings: usize) -> Bound {
    Bound { faults, reorderings }
}

impl Step {
    pub(crate) fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::Act(_)
                | Self::Deliver(_)
                | Self::Release(..)
                | Self::Timer(_)
                | Self::Tick
                | Self::End
        )
    }

    /// Whether both orders of two steps that are possible now lead to the same state.
    pub(crate) fn commutes_with(self, other: Self) -> bool {
        self.footprint() & other.footprint() == 0
    }

    /// A bit for each host that the step changes, and for each link that it takes from. Adding to the
    /// end of a link commutes with taking from its front.
    fn footprint(self) -> u32 {
        use Action::*;
        let bit = |link: Link| 1 << (HOSTS + link.index());
        match self {
            Self::Act(Connect(host) | Close(host) | Burst(host) | Rebind(host))
            | Self::Act(Rekey(host, _) | Send(host, _) | Move(host, _))
            | Self::Timer(host)
            | Self::Reboot(host)
            | Self::Roam(host) => 1 << host,
            Self::Deliver(link) | Self::Release(link, _) | Self::Duplicate(link) => {
                bit(link) | 1 << link.to
            }
            Self::Lose(link) | Self::Delay(link) => bit(link),
            Self::Act(Wait(_) | Outage(_) | Suspend(_))
            | Self::Tick
            | Self::Timeout
            | Self::End => u32::MAX,
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", NAMES[self.from], NAMES[self.to])
    }
}

/// One word, by which a replay names the step.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Action::*;
        f.pad(&match *self {
            Self::Act(Connect(host)) => format!("connect:{}", NAMES[host]),
            Self::Act(Close(host)) => format!("close:{}", NAMES[host]),
            Self::Act(Rekey(host, true)) => format!("rekey-dh:{}", NAMES[host]),
            Self::Act(Rekey(host, false)) => format!("rekey:{}", NAMES[host]),
            Self::Act(Send(host, len)) => format!("send:{}:{len}", NAMES[host]),
            Self::Act(Burst(host)) => format!("burst:{}", NAMES[host]),
            Self::Act(Move(host, site)) => format!("move:{}:{site:?}", NAMES[host]),
            Self::Act(Rebind(host)) => format!("rebind:{}", NAMES[host]),
            Self::Act(Wait(seconds)) => format!("wait:{seconds}"),
            Self::Act(Outage(seconds)) => format!("outage:{seconds}"),
            Self::Act(Suspend(seconds)) => format!("suspend:{seconds}"),
            Self::Deliver(link) => format!("deliver:{link}"),
            Self::Release(link, index) => format!("release:{link}:{index}"),
            Self::Timer(host) => format!("timer:{}", NAMES[host]),
            Self::Tick => "tick".into(),
            Self::End => "end".into(),
            Self::Lose(link) => format!("lose:{link}"),
            Self::Delay(link) => format!("delay:{link}"),
            Self::Duplicate(link) => format!("duplicate:{link}"),
            Self::Timeout => "timeout".into(),
            Self::Reboot(host) => format!("reboot:{}", NAMES[host]),
            Self::Roam(host) => format!("roam:{}", NAMES[host]),
        })
    }
}
