//! Connections that hipd carries between local programs and peers: `socks`, `expose` and `hipctl nc`.

mod clients;
mod connector;
mod expose_tcp;
mod expose_udp;
mod nc;
mod socks;
mod stream;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::Pin;

use anyhow::{Context, Result, ensure};
use hip_config::{Config, Exposed};
use hip_control::call::Reply;
use hip_node::{Handle, Node};
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

use self::clients::Clients;
use self::connector::{Connector, Stack};

/// For SOCKS, and as many again for `hipctl nc`.
const MAX_LOCAL_CLIENTS: usize = 1024;

type Server = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Default)]
pub(crate) struct Proxy {
    /// `None` where the kernel has the HIT.
    node: Option<Node>,
    interface: String,
    socks: Option<(SocketAddr, Task)>,
    exposed: HashMap<Exposed, Task>,
    streams: Clients,
    flows: Clients,
    dialled: JoinSet<()>,
}

/// What a config needs. A listener is `None` if it is open already.
pub(crate) struct Listeners {
    socks: Option<(SocketAddr, Option<TcpListener>)>,
    exposed: Vec<(Exposed, Option<Server>)>,
}

/// Dropping it ends a server, and resets its connections.
struct Task(AbortHandle);

impl Task {
    fn spawn(server: Server) -> Self {
        Self(tokio::spawn(server).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Proxy {
    pub(crate) fn on_interface(config: &Config) -> Self {
        Self { interface: config.interface.clone().unwrap_or_default(), ..Self::default() }
    }

    pub(crate) fn on_node(node: Node) -> Self {
        Self { node: Some(node), ..Self::default() }
    }

    /// Opens what is new in `config`. Nothing is served there before [`Proxy::commit`].
    pub(crate) fn prepare(&self, config: &Config) -> Result<Listeners> {
        ensure!(
            config.socks.is_none() || self.node.is_some() || config.interface.is_some(),
            "with interface = false, `socks` needs --rootless"
        );
        let socks = config.socks.map(|address| {
            let is_open = self.socks.as_ref().is_some_and(|(open, _)| *open == address);
            anyhow::Ok((address, (!is_open).then(|| socks::bind(address)).transpose()?))
        });
        let exposed = config.expose.iter().map(|&port| {
            let is_open = self.exposed.contains_key(&port);
            Ok((port, (!is_open).then(|| self.expose(port)).transpose()?))
        });
        Ok(Listeners { socks: socks.transpose()?, exposed: exposed.collect::<Result<_>>()? })
    }

    fn expose(&self, port: Exposed) -> Result<Server> {
        let node = self.node.as_ref().context(
            "`expose` needs --rootless; without that, peers reach each port that `allow` names",
        )?;
        Ok(match port {
            Exposed::Tcp(port) => {
                Box::pin(expose_tcp::serve(node.listen(port)?, self.streams.clone()))
            }
            Exposed::Udp(port) => Box::pin(expose_udp::serve(node.udp(port)?, self.flows.clone())),
        })
    }

    pub(crate) fn commit(&mut self, Listeners { socks, exposed }: Listeners, handle: &Handle) {
        let connector = self.connector(handle);
        self.socks = socks.and_then(|(address, listener)| match listener {
            Some(it) => Some((address, Task::spawn(Box::pin(socks::serve(it, connector))))),
            None => self.socks.take(),
        });
        let mut old = std::mem::take(&mut self.exposed);
        let task = |(port, server): (_, Option<Server>)| {
            Some((port, server.map(Task::spawn).or_else(|| old.remove(&port))?))
        };
        self.exposed = exposed.into_iter().filter_map(task).collect();
    }

    /// Serves `hipctl nc`.
    pub(crate) fn dial(&mut self, handle: &Handle, host: String, port: u16, reply: Reply) {
        if self.node.is_none() {
            return reply.refuse("only a rootless hipd dials for its clients".to_owned());
        }
        while self.dialled.try_join_next().is_some() {}
        if self.dialled.len() >= MAX_LOCAL_CLIENTS {
            return reply
                .refuse(format!("hipd carries {MAX_LOCAL_CLIENTS} such connections already"));
        }
        self.dialled.spawn(nc::serve(self.connector(handle), host, port, reply));
    }

    fn connector(&self, handle: &Handle) -> Connector {
        let own = self.node.as_ref().map(|node| Stack::Own(node.dialer()));
        Connector::new(handle.clone(), own.unwrap_or_else(|| Stack::Kernel(self.interface.clone())))
    }

    /// Resets the connections, and then has the node close its associations.
    pub(crate) async fn shut_down(mut self, handle: &Handle) {
        let node = self.node.take();
        drop(self);
        // A node closes its streams in good order, which would pass off half a transfer as whole.
        match node {
            Some(node) => node.abort().await,
            None => handle.shut_down().await,
        }
    }
}
