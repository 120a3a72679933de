//! Sends back whatever any host sends to port 7: `echo_server KEY_FILE`.

use anyhow::{Context, Result};
use hip_node::Node;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let key = std::env::args().nth(1).context("usage: echo_server KEY_FILE")?;
    let node = Node::builder().identity_file(key).port(10500).accept_anyone().start().await?;
    let listener = node.listen(7)?;
    println!("listening at {}", node.hit());
    loop {
        let (stream, caller) = listener.accept().await?;
        println!("{} has connected", caller.hit);
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(stream);
            tokio::io::copy(&mut reader, &mut writer).await
        });
    }
}
