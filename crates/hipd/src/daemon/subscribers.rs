//! Admitting the hosts on the operator's list.

use hip_control::clock;
use hip_feed::ListFeed;
use hip_wire::Hit;

use super::Daemon;

impl Daemon {
    pub(super) fn is_subscriber(&self, peer: Hit) -> bool {
        let check =
            |feed: &ListFeed| feed.list().check(peer, self.endpoint.hit(), feed.clock().date());
        self.feed.as_ref().is_some_and(|feed| check(feed).is_ok())
    }

    /// For whenever the list may have changed, or an entry in it expired.
    pub(super) fn refresh_subscribers(&mut self) {
        let (list, own) =
            (self.feed.as_ref().map(ListFeed::list).unwrap_or_default(), self.endpoint.hit());
        let list_clock = self.feed.as_ref().map(ListFeed::clock).unwrap_or_default();
        self.endpoint
            .set_guests(clock::now(), move |peer| list.check(peer, own, list_clock.date()).is_ok());
        self.drain_events();
        self.review_leases();
    }
}

pub(super) async fn refreshed(feed: Option<&mut ListFeed>) {
    match feed {
        Some(feed) => feed.refreshed().await,
        None => std::future::pending().await,
    }
}
