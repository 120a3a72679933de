//! What the two ends of a WebSocket read, and the addresses that lead to one.

use std::io::Cursor;

use hip_config::{Proxy, WebSocketUrl};
use hip_websocket::Message;
use hip_wire::placeholder;
use tokio::io::{join, sink};

use crate::Target;
use crate::input::Input;

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let parsers: [Target; 4] = [message, request, proxy_answer, addresses];
    input.pick(&parsers)(input.0)
}

/// The packets and their headers fill a message, and none can claim to come from elsewhere.
fn message(bytes: &[u8]) {
    for remote in [placeholder::server(1), placeholder::client([192, 0, 2, 1], 1)] {
        let Some(message) = Message::parse(remote.ip(), bytes.into()) else { return };
        let (mut cursor, mut end) = (message.cursor(), 0);
        while let Some((path, range)) = cursor.next(bytes) {
            assert_eq!((path.remote.ip(), path.beyond, range.start), (remote.ip(), None, end + 4));
            assert!(!range.is_empty());
            end = range.end;
        }
        assert_eq!(end, bytes.len());
    }
}

fn request(bytes: &[u8]) {
    let stream = Box::new(join(Cursor::new(bytes.to_vec()), sink()));
    if let Ok((_, client)) = block_on(hip_websocket::upgrade(stream)) {
        let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
        assert!(text.contains("hip") && (client.is_none() || text.contains("x-forwarded-for:")));
    }
}

fn proxy_answer(bytes: &[u8]) {
    let stream = &mut join(bytes, sink());
    if block_on(hip_websocket::open_tunnel(stream, "hub:443", None)).is_ok() {
        assert!(bytes.windows(2).any(|pair| pair == b" 2"));
    }
}

/// What parses is written in a form that parses alike, and that cannot end a line of a request.
fn addresses(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let is_one_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    if let Ok(url) = text.parse::<WebSocketUrl>() {
        assert!(is_one_word(&url.to_string()));
        assert_eq!(url.to_string().parse(), Ok(url));
    }
    if let Ok(proxy) = text.parse::<Proxy>() {
        assert!(is_one_word(&proxy.url()) && !format!("{proxy} {proxy:?}").contains('@'));
        assert_eq!(proxy.url().parse(), Ok(proxy));
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
