//! The service manager's end of sd_notify(3).

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::{Host, TIMEOUT, wait_for};

const PING: &str = "WATCHDOG=1";

pub struct Manager {
    socket: UnixDatagram,
    /// Shell text that names the socket to a daemon.
    pub variable: String,
}

impl Manager {
    /// `name` is a path, or @ and an abstract name in the host's namespace.
    pub fn listen(host: &Host, name: &str) -> Self {
        let address = name
            .strip_prefix('@')
            .map_or_else(|| SocketAddr::from_pathname(name), SocketAddr::from_abstract_name);
        let socket = host.enter(|| UnixDatagram::bind_addr(&address.unwrap()).unwrap());
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { socket, variable: format!("NOTIFY_SOCKET={name}") }
    }

    fn receive(&self) -> std::io::Result<String> {
        let mut buffer = [0; 256];
        let len = self.socket.recv(&mut buffer)?;
        Ok(String::from_utf8_lossy(&buffer[..len]).into_owned())
    }

    /// The next message that is not a ping.
    #[track_caller]
    pub fn next_state(&self) -> String {
        let mut message = String::new();
        wait_for("a change of state", || {
            message = self.receive().unwrap();
            message != PING
        });
        message
    }

    /// Returns its MONOTONIC_USEC.
    #[track_caller]
    pub fn expect_reloading(&self) -> u128 {
        self.next_state().strip_prefix("RELOADING=1\nMONOTONIC_USEC=").unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn expect_pings(&self, count: usize) {
        (0..count).for_each(|_| assert_eq!(self.receive().unwrap(), PING));
    }

    /// What has come and is not read yet.
    pub fn unread(&self) -> Vec<String> {
        self.socket.set_nonblocking(true).unwrap();
        let messages = std::iter::from_fn(|| self.receive().ok()).collect();
        self.socket.set_nonblocking(false).unwrap();
        messages
    }
}
