//! `events`.

use std::time::Duration;

use anyhow::Result;
use hip_control::client::{Connection, Disconnected};
use hip_control::journal;
use hip_control::protocol::{Event, Request};

use crate::context::Context;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Fails at once if no daemon runs, which is most likely a wrong socket. Later it waits for one.
pub(crate) fn follow(context: &Context) -> Result<()> {
    let open = |from_start| Connection::open(&context.socket, &Request::Events { from_start });
    let mut connection = open(false)?;
    loop {
        match connection.next_reply() {
            Err(error) if error.is::<Disconnected>() => {
                let message = format!("{error}; waiting for it");
                context.report(&journal::event("disconnected", None, message), render)?;
                connection = loop {
                    std::thread::sleep(RETRY_INTERVAL);
                    if let Ok(connection) = open(true) {
                        break connection;
                    }
                };
                let message = "the daemon answers again".into();
                context.report(&journal::event("reconnected", None, message), render)?;
            }
            event => context.report(&event?, render)?,
        }
    }
}

fn render(Event { time, event, name, hit, message, .. }: &Event) -> String {
    let peer = name.as_ref().or(hit.as_ref()).map_or("-", String::as_str);
    let millis = (time * 1000.0) as u64;
    let seconds = millis / 1000;
    format!(
        "{:02}:{:02}:{:02}.{:03}Z  {peer}  {event}: {message}",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
        millis % 1000
    )
}
