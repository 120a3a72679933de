//! A request on its way to a daemon's loop, and the way back for its answer.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
#[cfg(unix)]
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use crate::metrics::Samples;
use crate::protocol::{self, Metric, Refusal, Request, Response};

/// For privileged clients, and as many again for the others, who thus cannot lock root out.
pub const MAX_CLIENTS: usize = 64;
/// A client that neither sends its request nor reads its answer is dropped after this.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Call {
    pub request: Request,
    pub reply: Reply,
}

impl Call {
    /// For a client in the daemon's own process. The future gives the answer.
    pub fn new<T: DeserializeOwned>(request: Request) -> (Self, impl Future<Output = Result<T>>) {
        let (sender, answer) = oneshot::channel::<String>();
        let answer = async { Ok(serde_json::from_str::<Response<T>>(&answer.await?)??) };
        (Self { request, reply: Reply::new(sender, false) }, answer)
    }
}

/// Takes the answer as a line of JSON, or for a scraper the metrics as Prometheus's text.
pub struct Reply {
    sender: oneshot::Sender<String>,
    is_for_scraper: bool,
    /// For `dial`, gives the client's stream once it has the answer.
    #[cfg(unix)]
    pub(super) stream: Option<oneshot::Receiver<UnixStream>>,
}

impl Reply {
    pub(super) fn new(sender: oneshot::Sender<String>, is_for_scraper: bool) -> Self {
        Self {
            sender,
            is_for_scraper,
            #[cfg(unix)]
            stream: None,
        }
    }

    /// Answers `dial` with success, and takes over the client's stream unless it has gone.
    #[cfg(unix)]
    pub async fn into_stream(mut self) -> Option<UnixStream> {
        let stream = self.stream.take();
        self.send(Ok(()));
        stream?.await.ok()
    }

    pub fn send<T: Serialize>(self, response: Response<T>) {
        // The client may have gone.
        self.sender.send(to_line(&response)).ok();
    }

    /// Answers with success, and a report that is JSON already.
    pub fn send_json(self, report: &str) {
        self.sender.send(format!("{{\"Ok\":{report}}}\n")).ok();
    }

    pub fn send_metrics(self, metrics: Vec<Metric<Samples<'_>>>) {
        if self.is_for_scraper {
            self.sender.send(protocol::to_prometheus(metrics)).ok();
        } else {
            self.send(Ok(metrics));
        }
    }

    pub fn refuse(self, refusal: impl Into<Refusal>) {
        self.send::<()>(Err(refusal.into()));
    }
}

pub fn to_line<T: Serialize>(response: &Response<T>) -> String {
    serde_json::to_string(response)
        .unwrap_or_else(|error| to_line::<()>(&Err(error.to_string().into())))
        + "\n"
}
