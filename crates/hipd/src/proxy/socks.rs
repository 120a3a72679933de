//! A SOCKS5 server (RFC 1928) with the command CONNECT alone.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use fast_socks5::server::Socks5ServerProtocol;
use fast_socks5::{ReplyError, Socks5Command};
use hip_control::call::CLIENT_TIMEOUT;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::MAX_LOCAL_CLIENTS;
use super::connector::Connector;
use super::stream::Stream;

pub(super) fn bind(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    bind().with_context(|| format!("cannot listen for SOCKS at {address}; change `socks`"))
}

pub(super) async fn serve(listener: TcpListener, connector: Connector) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(outcome) = clients.join_next() => {
                if let Ok(Err(error)) = outcome {
                    debug!("a SOCKS request failed: {error:#}");
                }
            }
            accepted = listener.accept(), if clients.len() < MAX_LOCAL_CLIENTS => match accepted {
                Ok((client, _)) => _ = clients.spawn(serve_client(client, connector.clone())),
                // Out of descriptors, most likely; trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn serve_client(client: TcpStream, connector: Connector) -> Result<()> {
    let request =
        async { Socks5ServerProtocol::accept_no_auth(client).await?.read_command().await };
    let (client, command, target) = timeout(CLIENT_TIMEOUT, request).await??;
    if command != Socks5Command::TCPConnect {
        return Ok(client.reply_error(&ReplyError::CommandNotSupported).await?);
    }
    let (host, port) = target.into_string_and_port();
    match connector.connect(&host, port).await {
        Ok(remote) => {
            let client = client.reply_success((Ipv4Addr::UNSPECIFIED, 0).into()).await?;
            Stream::new(client).join(remote).await;
            Ok(())
        }
        Err(error) => {
            client.reply_error(&reply(&error)).await?;
            Err(error.into())
        }
    }
}

fn reply(error: &io::Error) -> ReplyError {
    match error.kind() {
        ErrorKind::PermissionDenied => ReplyError::ConnectionNotAllowed,
        ErrorKind::ConnectionRefused => ReplyError::ConnectionRefused,
        ErrorKind::NetworkUnreachable => ReplyError::NetworkUnreachable,
        ErrorKind::HostUnreachable | ErrorKind::TimedOut => ReplyError::HostUnreachable,
        _ => ReplyError::GeneralFailure,
    }
}
