//! All WebSockets of a host, by their placeholder addresses, and where their messages go.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use hip_wire::{Hit, Path, placeholder};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};

use crate::link::{Link, lock};
use crate::message::Message;
use crate::queue::Queue;

/// For each data thread. While they wait, TCP holds the senders back.
const MAX_WAITING_MESSAGES: usize = 16;

/// Where the connections' tasks run.
#[derive(Clone, Copy, PartialEq)]
pub enum Executor {
    CurrentRuntime,
    /// It starts with the first task, so that TLS never waits for a base exchange.
    OwnThread,
}

/// It is cheap to clone.
#[derive(Clone)]
pub struct Links(Arc<Shared>);

struct Shared {
    table: Mutex<HashMap<IpAddr, Arc<Link>>>,
    /// The link of each association that has one.
    by_peer: Mutex<HashMap<Hit, Arc<Link>>>,
    queued_len: Arc<AtomicUsize>,
    inboxes: Vec<mpsc::Sender<Message>>,
    wake: Box<dyn Fn(usize) + Send + Sync>,
    executor: Executor,
    /// Dropping the sender ends the thread.
    thread: Mutex<Option<(Handle, oneshot::Sender<()>)>>,
}

/// A link's place in the table. Dropping it frees the place.
pub(crate) struct Registration {
    pub(crate) links: Links,
    pub(crate) address: IpAddr,
    pub(crate) link: Arc<Link>,
}

impl Links {
    /// Gives the messages for each data thread, of which there is a power of two. `wake` is called with
    /// the thread's index after each.
    pub fn new(
        executor: Executor,
        threads: usize,
        wake: impl Fn(usize) + Send + Sync + 'static,
    ) -> (Self, Vec<mpsc::Receiver<Message>>) {
        let (inboxes, receivers) =
            (0..threads.max(1)).map(|_| mpsc::channel(MAX_WAITING_MESSAGES)).unzip();
        let (table, by_peer, queued_len, thread) = Default::default();
        let wake = Box::new(wake);
        let shared = Shared { table, by_peer, queued_len, inboxes, wake, executor, thread };
        (Self(Arc::new(shared)), receivers)
    }

    /// Follows the path of each association, since a connection lasts only while it is of use.
    pub fn set_path(&self, peer: Hit, path: Option<Path>) {
        let address = path.map(|path| path.remote.ip()).filter(|&it| placeholder::is_any(it));
        let mut by_peer = lock(&self.0.by_peer);
        let old = match address.and_then(|address| self.get(address)) {
            Some(link) => {
                link.add_association();
                by_peer.insert(peer, link)
            }
            None => by_peer.remove(&peer),
        };
        old.inspect(|link| link.remove_association());
    }

    /// The URL or the client's address for which a placeholder stands.
    pub fn name(&self, address: IpAddr) -> Option<String> {
        Some(self.get(address)?.name.clone())
    }

    pub(crate) fn client_count(&self) -> usize {
        lock(&self.0.table).keys().filter(|&&address| !placeholder::is_server(address)).count()
    }

    pub(crate) fn peers_on(&self, link: &Arc<Link>) -> Vec<Hit> {
        let by_peer = lock(&self.0.by_peer);
        by_peer.iter().filter(|(_, it)| Arc::ptr_eq(it, link)).map(|(&peer, _)| peer).collect()
    }

    pub(crate) fn get(&self, address: IpAddr) -> Option<Arc<Link>> {
        lock(&self.0.table).get(&address).cloned()
    }

    /// It takes the place of any other link at that address.
    pub(crate) fn register(&self, address: IpAddr, name: String) -> Registration {
        let link = Arc::new(Link::new(name, Queue::new(self.0.queued_len.clone())));
        lock(&self.0.table).insert(address, link.clone());
        Registration { links: self.clone(), address, link }
    }

    /// The first thread runs the relay, and an inbound SPI ends in the index of its thread.
    pub(crate) async fn deliver(&self, message: Message) {
        let thread = message.spi_from_server().unwrap_or(0) as usize % self.0.inboxes.len();
        if self.0.inboxes[thread].send(message).await.is_ok() {
            (self.0.wake)(thread);
        }
    }

    pub(crate) fn runtime(&self) -> io::Result<Handle> {
        if self.0.executor == Executor::CurrentRuntime {
            return Handle::try_current().map_err(io::Error::other);
        }
        let mut thread = lock(&self.0.thread);
        if let Some((handle, _)) = &*thread {
            return Ok(handle.clone());
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (keep, dropped)) = (runtime.handle().clone(), oneshot::channel());
        let builder = std::thread::Builder::new().name("hipd-websocket".into());
        builder.spawn(move || runtime.block_on(dropped))?;
        Ok(thread.insert((handle, keep)).0.clone())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.link.clear();
        if let Entry::Occupied(entry) = lock(&self.links.0.table).entry(self.address)
            && Arc::ptr_eq(entry.get(), &self.link)
        {
            entry.remove();
        }
    }
}
