//! Carries HIP and ESP in WebSockets, as docs/internals/protocol.md specifies.
//!
//! To the endpoint and the tunnel, each WebSocket is a UDP path to a [placeholder](hip_wire::placeholder)
//! address. They give the packets for such addresses to a [`Sender`], and take a [`Message`] as they
//! would a batch of datagrams. A `Dialer` and a `Listener` keep the connections underneath.
//!
//! This crate's Rust API serves hipd and hip-node alone, and is not stable.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only our own programs use it")]
#![cfg_attr(not(feature = "listener"), allow(dead_code, reason = "the links serve both ends"))]

#[cfg(feature = "listener")]
mod admission;
#[cfg(feature = "client")]
mod connect;
#[cfg(feature = "client")]
mod connection;
#[cfg(feature = "client")]
mod dialer;
mod link;
mod links;
#[cfg(feature = "listener")]
mod listener;
mod message;
#[cfg(feature = "client")]
mod proxy;
mod queue;
#[cfg(all(feature = "client", target_os = "linux"))]
mod quick_ack;
mod sender;
#[cfg(feature = "client")]
mod tls;
#[cfg(feature = "listener")]
mod upgrade;

#[cfg(feature = "client")]
pub use self::{
    connect::{Resolve, Settings},
    dialer::{Dialer, DialerEvent},
    proxy::open_tunnel,
};
pub use self::{
    links::{Executor, Links},
    message::{Cursor, MAX_MESSAGE_LEN, Message},
    sender::Sender,
};
#[cfg(feature = "listener")]
pub use self::{
    listener::{Bound, Listener},
    upgrade::upgrade,
};

/// Makes a socket's packets go round the host's tunnels.
pub type MarkSocket = fn(&socket2::Socket) -> std::io::Result<()>;
