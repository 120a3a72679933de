//! A TCP port at our HIT that leads to the same port of localhost.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use hip_node::TcpListener;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tracing::debug;

use super::clients::Clients;
use super::stream::Stream;

pub(super) async fn serve(listener: TcpListener, clients: Clients) {
    let mut tasks = JoinSet::new();
    while let Ok((stream, caller)) = listener.accept().await {
        while tasks.try_join_next().is_some() {}
        let stream = Stream::new(stream);
        if clients.has_room(caller.hit) {
            clients.add(caller.hit, tasks.spawn(forward(stream, listener.port())));
        }
    }
}

async fn forward(caller: Stream, port: u16) {
    let localhost: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    match TcpStream::connect(&localhost[..]).await {
        Ok(service) => caller.join(Stream::new(service)).await,
        Err(error) => debug!("cannot connect to the exposed port {port} of localhost: {error}"),
    }
}
