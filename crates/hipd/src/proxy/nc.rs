//! The daemon's end of `hipctl nc`.

use std::io;

use hip_control::call::{Reply, to_line};
use hip_control::protocol::Refusal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::connector::Connector;
use super::stream::BUFFER_LEN;

pub(super) async fn serve(connector: Connector, host: String, port: u16, reply: Reply) {
    let mut remote = match connector.connect(&host, port).await {
        Ok(remote) => remote,
        Err(error) => return reply.refuse(error.to_string()),
    };
    let Some(mut client) = reply.into_stream().await else { return };
    let (mut from_client, to_client) = client.split();
    let (from_remote, mut to_remote) = tokio::io::split(&mut remote.socket);
    // If this fails, the download goes on until it has the cause for the client.
    let upload = async {
        let copied = tokio::io::copy(&mut from_client, &mut to_remote).await;
        Ok(copied.is_ok() && to_remote.shutdown().await.is_ok())
    };
    let outcome = tokio::try_join!(upload, download(from_remote, to_client));
    drop(to_remote);
    remote.is_complete = matches!(outcome, Ok((true, ())));
}

async fn download(
    mut remote: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_LEN];
    loop {
        let read = remote.read(&mut buffer).await;
        let line = to_line(&read.as_ref().map_err(|error| Refusal::from(error.to_string())));
        client.write_all(line.as_bytes()).await?;
        match read? {
            0 => return Ok(()),
            len => client.write_all(&buffer[..len]).await?,
        }
    }
}
