//! Connections to peers and to the hosts behind them, for hipd's proxy.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hip_wire::Hit;

use super::stack::Ends;
use super::{Address, Shared, TcpStream};

/// How long a connection waits for the lease that follows a base exchange.
const LEASE_TIMEOUT: Duration = Duration::from_secs(15);

/// It does not keep its node running.
#[derive(Clone)]
pub struct Dialer(pub(super) Arc<Shared>);

impl Dialer {
    /// Opens a connection to a peer's HIT, or from our lease to a host among its routes. The caller has
    /// seen to the association.
    pub async fn dial(&self, peer: Hit, to: SocketAddr) -> io::Result<TcpStream> {
        let remote = Address { hit: peer, port: to.port() };
        if to == remote.into() {
            return TcpStream::connect(self.0.clone(), |stack| stack.connect(remote)).await;
        }
        let mut leases = self.0.leases.subscribe();
        let granted = leases.wait_for(|leases| leases.contains_key(&peer));
        let lease = tokio::time::timeout(LEASE_TIMEOUT, granted).await.ok().and_then(Result::ok);
        let local = lease.and_then(|it| it[&peer].iter().find(|it| it.is_ipv4() == to.is_ipv4()));
        let no_lease = || {
            let message = format!(
                "the peer has leased us no address from which to reach {}; it needs a [gateway] pool \
                 of that IP version",
                to.ip()
            );
            io::Error::new(ErrorKind::NetworkUnreachable, message)
        };
        let ends = Ends { local: local.ok_or_else(no_lease)?, remote: to.ip() };
        TcpStream::connect(self.0.clone(), |stack| stack.connect_between(remote, ends)).await
    }
}
