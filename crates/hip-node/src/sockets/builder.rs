//! The settings with which a node starts.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use hip_config::{Config, PortMapping, Proxy, identity};
use hip_crypto::{Identity, KeyAlgorithm, SystemRandom};
use hip_wire::{Accept, Hit, PostQuantum};

use super::{Node, Peer, io_error, peer, underlay};
use crate::Setup;

/// The settings of a [`Node`], from [`Node::builder`]. Mistakes in them show at [`Builder::start`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    identity_file: Option<PathBuf>,
    address: Option<IpAddr>,
    port: u16,
    accept: Accept,
    proxy: Option<Result<Proxy, String>>,
    post_quantum: PostQuantum,
    is_port_mapping_off: bool,
    peers: Vec<Peer>,
}

impl Node {
    /// Begins with a new identity, any free port and no peers.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Keeps the private key in this file, which is made if it is absent. `hipctl keygen` makes such files
    /// too. The addresses to which peers have moved are kept beside it in `FILE.state`, and the peers that
    /// have used post-quantum keys in `FILE.post-quantum`.
    ///
    /// Without it, the node has a new HIT at each start, and writes no file.
    pub fn identity_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.identity_file = Some(path.into());
        self
    }

    /// The UDP port underneath. The default is any free one, and HIP's own is 10500.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Uses this one of the host's addresses, and not all of them. Such a node cannot move.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.address = Some(address);
        self
    }

    /// Lets every host connect that proves its HIT, and not only the peers. Anyone can make a HIT, so the
    /// application must decide what each may do.
    pub fn accept_anyone(mut self) -> Self {
        self.accept = Accept::Any;
        self
    }

    /// Opens `ws://` and `wss://` addresses through this HTTP proxy, such as
    /// `http://user:password@proxy.example.org:3128`. Without it, `HTTPS_PROXY` and `NO_PROXY` apply.
    pub fn proxy(mut self, url: &str) -> Self {
        self.proxy = Some(Proxy::from_setting(url));
        self
    }

    /// Whether to use ML-KEM beside Diffie-Hellman. By default it is used with each peer that has it, and
    /// such a peer is refused without it from then on, unless this is [`PostQuantum::Off`].
    pub fn post_quantum(mut self, setting: PostQuantum) -> Self {
        self.post_quantum = setting;
        self
    }

    /// Never asks the router to forward a port. By default a node on Linux does so while a relay shows
    /// that it is behind a NAT.
    pub fn without_port_mapping(mut self) -> Self {
        self.is_port_mapping_off = true;
        self
    }

    /// Adds a peer with one [address](Peer::address).
    pub fn peer(self, name: &str, hit: Hit, address: impl ToString) -> Self {
        self.add_peer(Peer::new(name, hit).address(address))
    }

    /// Adds a peer, in place of one with its name.
    pub fn add_peer(mut self, peer: Peer) -> Self {
        peer::insert(&mut self.peers, peer);
        self
    }

    /// Starts the node as a task of the current tokio runtime, which needs I/O and time enabled.
    pub async fn start(self) -> io::Result<Node> {
        let identity = self.identity().map_err(io_error)?;
        let invalid =
            |cause| io::Error::new(io::ErrorKind::InvalidInput, format!("proxy: {cause}"));
        let mut base = Config {
            proxy: self.proxy.transpose().map_err(invalid)?,
            identity: self.identity_file.unwrap_or_default(),
            port: underlay::free_port(self.address, self.port)?,
            listen: self.address.into_iter().filter(|it| !it.is_unspecified()).collect(),
            raw_ip: false,
            port_mapping: if self.is_port_mapping_off {
                PortMapping::Off
            } else {
                PortMapping::Auto
            },
            is_rootless: true,
            ..Config::default()
        };
        base.protocol.accept = self.accept;
        base.protocol.post_quantum = self.post_quantum;
        let setup = Setup::with_identity(&base, identity).map_err(io_error)?;
        let config = peer::config(&base, setup.own().hit, &self.peers)?;
        Node::spawn(setup, config, self.peers, Box::new(|_| {}))
    }

    fn identity(&self) -> anyhow::Result<Identity> {
        let algorithm = KeyAlgorithm::default();
        match &self.identity_file {
            Some(path) => {
                identity::load_private(path)?.map_or_else(|| identity::create(path, algorithm), Ok)
            }
            None => Ok(Identity::generate(algorithm, &mut SystemRandom::new()?)?),
        }
    }
}
