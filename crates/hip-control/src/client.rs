//! The asking end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

use crate::protocol::{Request, Response};

/// Longer than any exchange, with its puzzle, can take.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// Nothing listens on the control socket.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not running: nothing listens on {1}; start {0}, or name its socket with --socket")]
pub struct NotRunning(&'static str, String);

/// The daemon has ended the connection, as when it stops.
#[derive(Debug, thiserror::Error)]
#[error("{0} has closed the connection")]
pub struct Disconnected(&'static str);

/// With the name of the program at the other end.
pub struct Connection(BufReader<UnixStream>, &'static str);

pub fn call<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T> {
    Connection::open(socket, request)?.next_reply()
}

impl Connection {
    pub fn open(socket: &Path, request: &Request) -> Result<Self> {
        let daemon =
            if socket.file_stem().is_some_and(|name| name == "hipfw") { "hipfw" } else { "hipd" };
        let mut stream = match UnixStream::connect(socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                bail!(NotRunning(daemon, socket.display().to_string()))
            }
            stream => {
                stream.with_context(|| format!("cannot reach {daemon} at {}", socket.display()))?
            }
        };
        stream.set_read_timeout(
            (!matches!(request, Request::Events { .. })).then_some(REPLY_TIMEOUT),
        )?;
        // A daemon that turns us away closes at once; its reason can still be read.
        stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).ok();
        Ok(Self(BufReader::new(stream), daemon))
    }

    /// After the answer to `dial`: the stream for our data, and the peer's data.
    pub fn into_stream(self) -> io::Result<(Upload, Download)> {
        self.0.get_ref().set_read_timeout(None)?;
        Ok((Upload(self.0.get_ref().try_clone()?), Download { connection: self, unread: 0 }))
    }

    pub fn next_reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (mut line, daemon) = (String::new(), self.1);
        match self.0.read_line(&mut line) {
            Ok(_) if !line.ends_with('\n') => bail!(Disconnected(daemon)),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => bail!(Disconnected(daemon)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("{daemon} does not answer")
            }
            read => read.with_context(|| format!("lost the connection to {daemon}"))?,
        };
        let response: Response<T> = serde_json::from_str(&line).with_context(|| {
            format!("{daemon}'s answer is not understood; restart it after an upgrade")
        })?;
        Ok(response?)
    }
}

/// What goes to the other end of a dialled connection. Dropping both halves before [`Upload::finish`]
/// resets it.
pub struct Upload(UnixStream);

impl Upload {
    pub fn finish(&mut self) -> io::Result<()> {
        self.0.write_all(b"0\n")
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.set_write_timeout(Some(timeout))
    }
}

impl Write for Upload {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if !data.is_empty() {
            self.0.write_all(&[format!("{}\n", data.len()).as_bytes(), data].concat())?;
        }
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What comes from the other end of a dialled connection. It ends only if all of that has arrived.
pub struct Download {
    connection: Connection,
    /// Of the present piece.
    unread: u64,
}

impl Download {
    /// After the end of both directions, waits until the peer has acknowledged our data.
    pub fn finish(mut self) -> Result<()> {
        self.connection.next_reply()
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread == 0 {
            self.unread = self.connection.next_reply().map_err(io::Error::other)?;
        }
        let len = (&mut self.connection.0).take(self.unread).read(buffer)?;
        if len == 0 && self.unread > 0 && !buffer.is_empty() {
            return Err(io::Error::other(Disconnected(self.connection.1)));
        }
        self.unread -= len as u64;
        Ok(len)
    }
}
