//! The server's side of the opening handshake (RFC 6455 §4.2).

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow};
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio_tungstenite::tungstenite::http::{HeaderMap, HeaderValue, StatusCode};

use crate::connection::{self, SUBPROTOCOL, Stream, WebSocket};

/// Takes any path. Also gives the client's address, if the request claims one.
#[allow(clippy::result_large_err, reason = "tungstenite chooses the callback's type")]
pub async fn upgrade(stream: Box<dyn Stream>) -> Result<(WebSocket, Option<IpAddr>)> {
    let mut forwarded = None;
    let answer = |request: &Request, mut response: Response| {
        let headers = request.headers();
        if !list(headers, SEC_WEBSOCKET_PROTOCOL.as_str()).any(|offer| offer == SUBPROTOCOL) {
            let mut refusal = ErrorResponse::new(None);
            *refusal.status_mut() = StatusCode::BAD_REQUEST;
            return Err(refusal);
        }
        forwarded = forwarded_for(headers);
        let chosen = HeaderValue::from_static(SUBPROTOCOL);
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, chosen);
        Ok(response)
    };
    let config = Some(connection::config());
    let socket = tokio_tungstenite::accept_hdr_async_with_config(stream, answer, config).await;
    Ok((socket.map_err(|error| anyhow!("{error}"))?, forwarded))
}

/// A value that is not text counts as one empty entry.
fn list<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    let values = headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or_default());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// The web server adds the last entry. Its client may have written the others.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let last = list(headers, "x-forwarded-for").last()?;
    last.parse().or_else(|_| last.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
}
