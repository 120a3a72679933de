//! Admitting the hosts on the operator's list.

use anyhow::Result;
use hip_config::Config;
use hip_feed::ListFeed;
use hip_wire::Hit;

pub(crate) struct Subscribers {
    feed: Option<ListFeed>,
    own: Hit,
}

impl Subscribers {
    pub(crate) fn none(own: Hit) -> Self {
        Self { feed: None, own }
    }

    /// Starts the feed that `config` asks for, which begins with our list.
    pub(crate) fn restart(&self, config: &Config) -> Result<Self> {
        let start = |settings| ListFeed::start(settings, self.feed.as_ref());
        Ok(Self { feed: config.policy.as_ref().map(start).transpose()?, own: self.own })
    }

    /// Tells whether a host is admitted by the list that is now in force.
    pub(crate) fn admission(&self) -> impl Fn(Hit) -> bool + Send + Sync + use<> {
        let (list, own) = (self.feed.as_ref().map(ListFeed::list).unwrap_or_default(), self.own);
        let clock = self.feed.as_ref().map(ListFeed::clock).unwrap_or_default();
        move |peer| list.check(peer, own, clock.date()).is_ok()
    }

    /// Returns when the list may have changed, or an entry in it has expired.
    pub(crate) async fn changed(&mut self) {
        match &mut self.feed {
            Some(feed) => feed.refreshed().await,
            None => std::future::pending().await,
        }
    }

    /// For when an unknown host asks: it may have just subscribed.
    pub(crate) fn refresh_soon(&mut self) {
        self.feed.iter_mut().for_each(ListFeed::request_refresh);
    }

    pub(crate) fn feed(&self) -> Option<&ListFeed> {
        self.feed.as_ref()
    }
}
