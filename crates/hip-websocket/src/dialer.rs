//! A client's connections. Each opens when a packet needs it, opens again while an association has its
//! path there, and closes when it is of no more use.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use hip_config::WebSocketUrl;
use hip_config::text::Printable;
use hip_wire::Hit;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::connect::{Ends, Settings};
use crate::connection;
use crate::link::Link;
use crate::links::{Links, Registration};

/// A connection without an association closes after one to two of these without a packet to send.
const IDLE_CHECK: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
const MAX_EVENTS: usize = 16;

pub struct Dialer {
    links: Links,
    /// It is also sent anew when the host's addresses or routes have changed.
    settings: watch::Sender<Settings>,
    servers: HashMap<IpAddr, (WebSocketUrl, AbortHandle)>,
    event_sender: mpsc::Sender<DialerEvent>,
    events: mpsc::Receiver<DialerEvent>,
}

pub enum DialerEvent {
    /// With the peers whose path it is already. The server now has another placeholder for us.
    Connected(WebSocketUrl, Vec<Hit>),
    Failed(WebSocketUrl, String),
}

struct Task {
    url: WebSocketUrl,
    registration: Registration,
    settings: watch::Receiver<Settings>,
    events: mpsc::Sender<DialerEvent>,
}

impl Dialer {
    pub fn new(links: Links, settings: Settings) -> Self {
        let (event_sender, events) = mpsc::channel(MAX_EVENTS);
        let settings = watch::Sender::new(settings);
        Self { links, settings, servers: HashMap::new(), event_sender, events }
    }

    /// They apply from the next connection.
    pub fn configure(&self, settings: Settings) {
        self.settings.send_replace(settings);
    }

    pub fn handle_network_change(&self) {
        self.settings.send_modify(|_| {});
    }

    /// From now on, packets for the server's placeholder open a connection.
    pub fn add(&mut self, url: &WebSocketUrl) -> io::Result<()> {
        let address = url.placeholder().ip();
        if !self.servers.contains_key(&address) {
            let task = Task {
                url: url.clone(),
                registration: self.links.register(address, url.to_string()),
                settings: self.settings.subscribe(),
                events: self.event_sender.clone(),
            };
            let task = self.links.runtime()?.spawn(task.run());
            self.servers.insert(address, (url.clone(), task.abort_handle()));
        }
        Ok(())
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&WebSocketUrl) -> bool) {
        let unwanted = self.servers.extract_if(|_, (url, _)| !is_wanted(url));
        unwanted.for_each(|(_, (_, task))| task.abort());
    }

    pub fn servers(&self) -> impl Iterator<Item = &WebSocketUrl> {
        self.servers.values().map(|(url, _)| url)
    }

    /// It loses nothing if it is cancelled.
    pub async fn next_event(&mut self) -> Option<DialerEvent> {
        self.events.recv().await
    }

    /// Opens a connection of its own and closes it. Gives the proxy, and the time that it took.
    pub fn check(
        &self,
        url: WebSocketUrl,
    ) -> impl Future<Output = Result<(Option<String>, Duration), String>> + Send + use<> {
        let settings = self.settings.borrow().clone();
        async move {
            let start = Instant::now();
            settings.connect(&url).await.map_err(describe)?;
            let proxy = settings.proxy_for(&url).map_err(describe)?;
            Ok((proxy.map(|proxy| proxy.to_string()), start.elapsed()))
        }
    }
}

impl Drop for Dialer {
    fn drop(&mut self) {
        self.retain(|_| false);
    }
}

impl Task {
    async fn run(mut self) {
        let mut backoff = Duration::ZERO;
        loop {
            self.registration.link.wanted().await;
            let start = Instant::now();
            // Boxed, so that a host whose UDP works keeps no memory for it.
            let has_worked = Box::pin(self.connect_and_run()).await;
            self.registration.link.clear();
            backoff = match has_worked && start.elapsed() > FIRST_BACKOFF + backoff {
                true => Duration::ZERO,
                false => (backoff * 2).clamp(FIRST_BACKOFF, MAX_BACKOFF),
            };
            if timeout(backoff, self.settings.changed()).await.is_ok_and(|it| it.is_ok()) {
                backoff = Duration::ZERO;
            }
        }
    }

    /// Returns whether it got a connection.
    async fn connect_and_run(&mut self) -> bool {
        let settings = self.settings.borrow_and_update().clone();
        let Self { url, registration, events, .. } = self;
        let (socket, ends) = match settings.connect(url).await {
            Ok(connected) => connected,
            Err(error) => {
                events.send(DialerEvent::Failed(url.clone(), describe(error))).await.ok();
                return false;
            }
        };
        let peers = registration.links.peers_on(&registration.link);
        events.send(DialerEvent::Connected(url.clone(), peers)).await.ok();
        let cause = tokio::select! {
            error = connection::run(socket, registration) => error,
            () = idle(&registration.link) => anyhow!("it is not in use"),
            () = moved(&mut self.settings, ends) => anyhow!("our address has changed"),
        };
        tracing::debug!("the connection to {url} has ended: {}", describe(cause));
        true
    }
}

async fn idle(link: &Link) {
    loop {
        sleep(IDLE_CHECK).await;
        if !link.take_activity().any && !link.has_association() {
            return;
        }
    }
}

async fn moved(settings: &mut watch::Receiver<Settings>, ends: Ends) {
    while settings.changed().await.is_ok() && settings.borrow().has_route(ends) {}
}

/// Part of it may come from the other end.
fn describe(error: anyhow::Error) -> String {
    Printable(&format!("{error:#}")).to_string()
}
