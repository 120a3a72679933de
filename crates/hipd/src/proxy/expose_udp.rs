//! A UDP port at our HIT that leads to the same port of 127.0.0.1.
//!
//! Each caller has a local socket of its own, by which the service's answers find it.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hip_node::Address;
use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::clients::Clients;

/// The least that a NAT may allow (RFC 4787 §4.3).
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// More than a node sends, so that a longer answer is refused there and not cut short here.
const ANSWER_BUFFER_LEN: usize = 2048;

struct Flow {
    local: UdpSocket,
    has_sent: Notify,
}

pub(super) async fn serve(exposed: hip_node::UdpSocket, clients: Clients) {
    let (exposed, mut buffer) = (Arc::new(exposed), vec![0; usize::from(u16::MAX)]);
    let (mut flows, mut tasks) = (HashMap::<Address, Weak<Flow>>::new(), JoinSet::new());
    while let Ok((len, caller)) = exposed.recv_from(&mut buffer).await {
        let flow = flows.get(&caller).and_then(Weak::upgrade).or_else(|| {
            while tasks.try_join_next().is_some() {}
            flows.retain(|_, flow| flow.strong_count() > 0);
            let flow = Arc::new(Flow::open(exposed.port()).ok()?);
            flows.insert(caller, Arc::downgrade(&flow));
            clients.add(caller.hit, tasks.spawn(answer(flow.clone(), exposed.clone(), caller)));
            Some(flow)
        });
        if let Some(flow) = flow {
            // tokio's `try_send` would fail until the runtime has polled a new socket.
            SockRef::from(&flow.local).send(&buffer[..len]).ok();
            flow.has_sent.notify_one();
        }
    }
}

impl Flow {
    fn open(port: u16) -> io::Result<Self> {
        let local = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        local.connect((Ipv4Addr::LOCALHOST, port))?;
        local.set_nonblocking(true)?;
        Ok(Self { local: UdpSocket::from_std(local)?, has_sent: Notify::new() })
    }
}

async fn answer(flow: Arc<Flow>, exposed: Arc<hip_node::UdpSocket>, caller: Address) {
    let mut buffer = vec![0; ANSWER_BUFFER_LEN];
    loop {
        tokio::select! {
            received = flow.local.recv(&mut buffer) => {
                if let Ok(len) = received {
                    exposed.send_to(&buffer[..len], caller).await.ok();
                }
            }
            () = flow.has_sent.notified() => {}
            () = sleep(IDLE_TIMEOUT) => return,
        }
    }
}
