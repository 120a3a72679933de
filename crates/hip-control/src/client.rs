//! The asking end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

use crate::protocol::{Request, Response};

/// Longer than any exchange, with its puzzle, can take.
const PATIENCE: Duration = Duration::from_secs(120);

/// Nothing listens on the control socket.
#[derive(Debug, thiserror::Error)]
#[error(
    "hipd is not running: nothing listens on {0}; start hipd, or name its socket with --socket"
)]
pub struct NotRunning(String);

pub struct Connection(BufReader<UnixStream>);

pub fn call<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T> {
    Connection::open(socket, request)?.next_reply()
}

impl Connection {
    pub fn open(socket: &Path, request: &Request) -> Result<Self> {
        let mut stream = match UnixStream::connect(socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                bail!(NotRunning(socket.display().to_string()))
            }
            stream => {
                stream.with_context(|| format!("cannot reach hipd at {}", socket.display()))?
            }
        };
        stream.set_read_timeout((!matches!(request, Request::Events)).then_some(PATIENCE))?;
        // A daemon that turns us away closes at once; its reason can still be read.
        stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).ok();
        Ok(Self(BufReader::new(stream)))
    }

    pub fn next_reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(0) => bail!("hipd has stopped"),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("hipd does not answer")
            }
            read => read.context("lost the connection to hipd")?,
        };
        let response: Response<T> = serde_json::from_str(&line)
            .context("hipd's answer is not understood; restart hipd after an upgrade")?;
        Ok(response?)
    }
}
