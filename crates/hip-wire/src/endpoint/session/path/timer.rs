//! The names of the path manager's timers. Each has a row in the session's table.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PathTimer {
    /// The first connectivity checks have found no path.
    FirstPath,
    /// The lifetime of one of the peer's locators ends.
    LocatorExpiry,
    /// We look for a path that we would prefer to the one in use.
    BetterPath,
    /// We send our candidates.
    Handover,
    /// A round of connectivity checks ends without a nomination.
    Round,
    /// The controlling host chooses a pair.
    Nomination,
    /// The next connectivity check may go.
    Check,
}

impl PathTimer {
    /// Whether its expiry means that there is no path for data.
    pub(crate) fn is_fatal(self) -> bool {
        self == Self::FirstPath
    }
}
