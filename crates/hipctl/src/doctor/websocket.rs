//! The WebSocket addresses and the proxy. The daemon tries them, since the proxy comes from its environment.

use hip_control::protocol::{Host, Request, WebSocketCheck};

use super::{Findings, Verdict};
use crate::context::Context;

pub(super) fn check(findings: &mut Findings, context: &Context, host: &Host) {
    for address in &host.websocket {
        findings.add("websocket", Verdict::Ok, format!("listening on TCP {address}"));
    }
    if host.websocket_servers.is_empty() {
        return;
    }
    let checks = match context.ask::<Vec<WebSocketCheck>>(&Request::CheckWebSockets) {
        Ok(checks) => checks,
        Err(error) => {
            return findings.add("websocket", Verdict::Warning, format!("not tried: {error}"));
        }
    };
    for WebSocketCheck { address, proxy, total_ms, error } in checks {
        let way = proxy.map_or("without a proxy".into(), |it| format!("through the proxy {it}"));
        // While UDP works it is only a spare. Otherwise the failed exchange is reported as a problem.
        let (verdict, message) = match error {
            Some(cause) => (Verdict::Warning, format!("cannot connect to {address}: {cause}")),
            None => (Verdict::Ok, format!("{address} opens in {total_ms:.0} ms, {way}")),
        };
        findings.add("websocket", verdict, message);
    }
}
