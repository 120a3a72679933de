//! An axum server that greets each caller by its HIT: `http_server KEY_FILE`.

use anyhow::{Context, Result};
use axum::{Extension, Router, routing::get};
use hip_node::{Hit, Node};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};

async fn greet(Extension(caller): Extension<Hit>) -> String {
    format!("Hello, {caller}\n")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let key = std::env::args().nth(1).context("usage: http_server KEY_FILE")?;
    let node = Node::builder().identity_file(key).port(10500).accept_anyone().start().await?;
    let listener = node.listen(80)?;
    println!("listening at {}", node.hit());
    let app = Router::new().route("/", get(greet));
    loop {
        let (stream, caller) = listener.accept().await?;
        let service = TowerToHyperService::new(app.clone().layer(Extension(caller.hit)));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
