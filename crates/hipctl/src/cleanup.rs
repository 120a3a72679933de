//! `cleanup`: removing what hipd leaves behind to keep traffic from passing in clear.

use anyhow::{Result, ensure};
use hip_control::protocol::{Host, Request};
use hip_linux::Reconciler;
use serde_json::json;

use crate::context::Context;

pub(crate) fn run(context: &Context) -> Result<()> {
    let has_interface =
        context.ask(&Request::Host).is_ok_and(|host: Host| host.interface.is_some());
    ensure!(
        !has_interface && !hip_linux::is_hipd_running()?,
        "hipd is running, and would put everything back; stop it first"
    );
    let removed = Reconciler::new()?.clean_up()?;
    context.report(&json!({ "removed": removed }), |_| match removed {
        true => "Removed hipd's routes, rules and tables. Nothing is blocked any more.".into(),
        false => "hipd has left nothing on this host.".into(),
    })
}
