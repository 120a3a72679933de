//! Sends a short text to a host's port 7, and prints the answer: `echo_client HIT ADDRESS TEXT`.

use anyhow::{Result, bail};
use hip_node::Node;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [hit, address, text] = &arguments[..] else { bail!("usage: echo_client HIT ADDRESS TEXT") };
    let node = Node::builder().peer("server", hit.parse()?, address).start().await?;
    let mut stream = node.connect("server", 7).await?;
    stream.write_all(text.as_bytes()).await?;
    stream.shutdown().await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    println!("{answer}");
    node.close().await;
    Ok(())
}
