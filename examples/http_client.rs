//! Fetches a host's front page with hyper: `http_client KEY_FILE HIT ADDRESS`.

use anyhow::{Result, bail};
use hip_node::Node;
use http_body_util::BodyExt;
use hyper::{Request, client::conn::http1};
use hyper_util::rt::TokioIo;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [key, hit, address] = &arguments[..] else { bail!("usage: http_client KEY HIT ADDRESS") };
    let node =
        Node::builder().identity_file(key).peer("web", hit.parse()?, address).start().await?;
    let stream = node.connect("web", 80).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get("/").header("host", format!("[{hit}]")).body(String::new())?;
    let page = sender.send_request(request).await?.collect().await?.to_bytes();
    print!("{}", String::from_utf8_lossy(&page));
    node.close().await;
    Ok(())
}
