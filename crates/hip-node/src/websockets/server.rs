//! Where we accept WebSockets: at the config's address, or as a network's hub.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, anyhow};
use hip_config::{Config, WebSocketListener};
use hip_control::protocol::Host;
use hip_websocket::{Bound, Links, Listener, MarkSocket};
use tracing::warn;

/// The socket at the config's address, which may take privileges to open.
pub(crate) struct Opened(Option<Bound>);

pub(crate) struct Server {
    listener: Listener,
    /// The port at which we listen as a hub.
    hub_port: Option<u16>,
    problem: Option<String>,
}

impl Opened {
    pub(crate) fn open(config: &Config) -> Result<Self> {
        let WebSocketListener::At(address) = config.websocket else { return Ok(Self(None)) };
        let bound = Bound::new(address, true).map_err(|error| anyhow!(explain(address, &error)))?;
        Ok(Self(Some(bound)))
    }
}

impl Server {
    pub(crate) fn start(
        links: Links,
        opened: Opened,
        mark_socket: Option<MarkSocket>,
    ) -> Result<Self> {
        let mut listener = Listener::new(links, mark_socket, descriptor_share());
        opened.0.into_iter().try_for_each(|bound| listener.add(bound))?;
        Ok(Self { listener, hub_port: None, problem: None })
    }

    /// `port` is where a directory says that we listen. After a failure, each call tries again.
    pub(crate) fn set_hub_port(&mut self, config: &Config, port: Option<u16>) {
        if config.websocket == WebSocketListener::Off {
            self.problem = port.map(|_| {
                "members without UDP cannot connect: the directory has a wss:// address for this hub, but `websocket` is off".into()
            });
        }
        if config.websocket != WebSocketListener::Auto
            || (port == self.hub_port && self.problem.is_none())
        {
            return;
        }
        self.hub_port = port;
        self.listener.close();
        let mut listen = |port| {
            let add = |bound| self.listener.add(bound).map_err(|error| error.to_string());
            bind_as_hub(config, port)?.into_iter().try_for_each(add)
        };
        let problem = port.and_then(|port| listen(port).err());
        let problem = problem.map(|cause| format!("members without UDP cannot connect: {cause}"));
        if std::mem::replace(&mut self.problem, problem) != self.problem {
            self.problem.iter().for_each(|problem| warn!("{problem}"));
        }
    }

    /// The port to offer in a directory, if other hosts could reach us there.
    #[cfg(feature = "networks")]
    pub(crate) fn port_to_offer(&self, config: &Config) -> Option<u16> {
        use hip_config::WEBSOCKET_PORT;

        match config.websocket {
            WebSocketListener::Off => None,
            WebSocketListener::At(at) => (!at.ip().is_loopback()).then_some(at.port()),
            WebSocketListener::Auto if self.hub_port.is_some() && self.problem.is_none() => {
                self.hub_port
            }
            WebSocketListener::Auto => {
                bind_as_hub(config, WEBSOCKET_PORT).is_ok().then_some(WEBSOCKET_PORT)
            }
        }
    }

    pub(crate) fn describe(&self, host: &mut Host) {
        host.websocket = self.listener.addresses();
        host.websocket_clients = self.listener.client_count();
        host.warnings.extend(self.problem.clone());
    }
}

/// A third of the process's, since the relay's ports, the files and the control socket need theirs.
fn descriptor_share() -> usize {
    #[cfg(unix)]
    if let Ok((limit, _)) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)
    {
        return usize::try_from(limit / 3).unwrap_or(usize::MAX);
    }
    usize::MAX
}

/// At the addresses at which we listen for UDP.
fn bind_as_hub(config: &Config, port: u16) -> Result<Vec<Bound>, String> {
    let everywhere = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let mut all = Vec::new();
    for &ip in if config.listen.is_empty() { &everywhere[..] } else { &config.listen } {
        let address = SocketAddr::new(ip, port);
        match Bound::new(address, false) {
            Ok(bound) => all.push(bound),
            // The kernel has no IPv6.
            Err(error)
                if config.listen.is_empty()
                    && ip.is_ipv6()
                    && error.kind() != ErrorKind::AddrInUse => {}
            Err(error) => return Err(explain(address, &error)),
        }
    }
    Ok(all)
}

fn explain(address: SocketAddr, error: &io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => "; give `websocket` another address, or \"off\"",
        ErrorKind::PermissionDenied => "; ports below 1024 need CAP_NET_BIND_SERVICE",
        _ => "",
    };
    format!("cannot listen on TCP {address}: {error}{remedy}")
}
