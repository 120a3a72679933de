//! The daemon's end of `hipctl nc`.

use std::io::{self, ErrorKind};

use hip_control::call::{Reply, to_line};
use hip_control::protocol::Refusal;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::sync::oneshot;

use super::connector::Connector;
use super::stream::BUFFER_LEN;

const MAX_LINE_LEN: u64 = 24;

pub(super) async fn serve(connector: Connector, host: String, port: u16, reply: Reply) {
    let mut remote = match connector.connect(&host, port).await {
        Ok(remote) => remote,
        Err(error) => return reply.refuse(error.to_string()),
    };
    let Some(mut client) = reply.into_stream().await else { return };
    let (from_client, mut to_client) = client.split();
    let mut from_client = BufReader::with_capacity(BUFFER_LEN, from_client);
    let (from_remote, mut to_remote) = tokio::io::split(&mut remote.socket);
    let (uploaded, upload_outcome) = oneshot::channel();
    let until_gone = async {
        uploaded.send(upload(&mut from_client, &mut to_remote).await).ok();
        // The client sends nothing more, unless the upload has failed and it is yet to learn that.
        tokio::io::copy_buf(&mut from_client, &mut tokio::io::sink()).await
    };
    let both = async {
        download(from_remote, &mut to_client).await?;
        upload_outcome.await.map_err(io::Error::other)?
    };
    let mut outcome = tokio::select! {
        outcome = both => outcome,
        _ = until_gone => return,
    };
    drop(to_remote);
    if outcome.is_ok() {
        outcome = remote.socket.delivered().await;
    }
    remote.is_complete = outcome.is_ok();
    let line = to_line(&outcome.map_err(|error| Refusal::from(error.to_string())));
    to_client.write_all(line.as_bytes()).await.ok();
}

async fn upload(
    mut client: impl AsyncBufRead + Unpin,
    mut remote: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        let mut line = String::new();
        (&mut client).take(MAX_LINE_LEN).read_line(&mut line).await?;
        match line.strip_suffix('\n').and_then(|len| len.parse().ok()) {
            None => return Err(ErrorKind::InvalidData.into()),
            Some(0) => return remote.shutdown().await,
            Some(len) => tokio::io::copy_buf(&mut (&mut client).take(len), &mut remote).await?,
        };
    }
}

async fn download(
    mut remote: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_LEN];
    loop {
        let len = remote.read(&mut buffer).await?;
        client.write_all(&[to_line(&Ok(len)).as_bytes(), &buffer[..len]].concat()).await?;
        if len == 0 {
            return Ok(());
        }
    }
}
