//! The control socket. Anyone may look; only root, the daemon's user and its group may change.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::{getegid, geteuid};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::call::{CLIENT_TIMEOUT, Call, MAX_CLIENTS, Reply, to_line};
use crate::connections::{Connection, Connections};
use crate::protocol::{Event, MAX_REQUEST_LEN, Request};
use crate::subscriptions::{Subscription, Subscriptions};

/// Removes its file when dropped.
pub struct ControlSocket {
    path: PathBuf,
    listener: JoinHandle<()>,
}

pub fn ensure_vacant(path: &Path) -> Result<()> {
    let shown = path.display();
    ensure!(
        std::os::unix::net::UnixStream::connect(path).is_err(),
        "another daemon already listens on {shown}"
    );
    let is_other_file = path.symlink_metadata().is_ok_and(|file| !file.file_type().is_socket());
    ensure!(!is_other_file, "{shown} exists and is not a socket; set `socket` to another path");
    Ok(())
}

impl ControlSocket {
    /// A private socket is for the daemon's user alone.
    pub fn open(
        path: &Path,
        is_private: bool,
        calls: mpsc::Sender<Call>,
        events: broadcast::Sender<Event>,
    ) -> Result<Self> {
        let bind = || -> io::Result<UnixListener> {
            hip_config::create_parent(path)?;
            // Under its real name, the socket is at once listening and has its mode.
            let staged = path.with_extension("new");
            if staged.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
                fs::remove_file(&staged)?;
            }
            let listener = UnixListener::bind(&staged)?;
            fs::set_permissions(
                &staged,
                PermissionsExt::from_mode(if is_private { 0o600 } else { 0o666 }),
            )?;
            fs::rename(&staged, path)?;
            Ok(listener)
        };
        let listener =
            bind().with_context(|| format!("cannot make the control socket {}", path.display()))?;
        let listener = tokio::spawn(accept(listener, calls, Subscriptions::new(events)));
        Ok(Self { path: path.to_owned(), listener })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        self.listener.abort();
        fs::remove_file(&self.path).ok();
    }
}

async fn accept(listener: UnixListener, calls: mpsc::Sender<Call>, mut events: Subscriptions) {
    let mut connections = [(); 2].map(|()| Connections::new(MAX_CLIENTS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely; trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let is_privileged = is_privileged(&stream);
        let connections = &mut connections[usize::from(is_privileged)];
        if !connections.make_room() {
            let refusal = format!(
                "the daemon already has {MAX_CLIENTS} clients; try again when one has finished"
            );
            nix::unistd::write(&stream, to_line::<()>(&Err(refusal.into())).as_bytes()).ok();
            continue;
        }
        connections
            .spawn(|connection| {
                serve(stream, connection, is_privileged, calls.clone(), events.subscribe())
            })
            .await;
    }
}

fn is_privileged(stream: &UnixStream) -> bool {
    let Ok(client) = stream.peer_cred() else { return false };
    let group = getegid().as_raw();
    #[cfg(target_os = "linux")]
    if hip_syscalls::peer_groups(stream).is_ok_and(|groups| groups.contains(&group)) {
        return true;
    }
    [0, geteuid().as_raw()].contains(&client.uid()) || client.gid() == group
}

/// Serves one request of a client without privileges. This is for fuzzing.
#[doc(hidden)]
pub async fn serve_unprivileged(stream: UnixStream, calls: mpsc::Sender<Call>) -> Result<()> {
    let events = Subscriptions::new(broadcast::channel(1).0).subscribe();
    serve(stream, Connection::default(), false, calls, events).await
}

async fn serve(
    mut stream: UnixStream,
    connection: Connection,
    is_privileged: bool,
    calls: mpsc::Sender<Call>,
    mut events: Subscription,
) -> Result<()> {
    let mut line = Vec::new();
    timeout(
        CLIENT_TIMEOUT,
        BufReader::new((&mut stream).take(MAX_REQUEST_LEN)).read_until(b'\n', &mut line),
    )
    .await??;
    let (sender, answer) = oneshot::channel();
    let (hand_over, taken) = oneshot::channel();
    let mut reply = Reply::new(sender, false);
    reply.stream = Some(taken);
    match serde_json::from_slice::<Request>(&line) {
        Err(error) => reply.refuse(format!("the request is not understood: {error}")),
        Ok(Request::Events { from_start }) => {
            if !from_start {
                events.skip_earlier();
            }
            return connection.serve(follow(stream, events)).await;
        }
        Ok(request) if is_privileged || request.is_read_only() => {
            connection.serve(calls.send(Call { request, reply })).await?
        }
        Ok(_) => reply.refuse(
            "permission denied: only root and the daemon's group may do this; use sudo".to_owned(),
        ),
    }
    write(&mut stream, &connection.serve(answer).await?).await?;
    hand_over.send(stream).ok();
    Ok(())
}

async fn follow(mut stream: UnixStream, mut events: Subscription) -> Result<()> {
    loop {
        let event = tokio::select! {
            _ = stream.read_u8() => return Ok(()),
            event = events.next() => event.context("the daemon has stopped")?,
        };
        write(&mut stream, &to_line(&Ok(event))).await?;
    }
}

async fn write(stream: &mut UnixStream, line: &str) -> Result<()> {
    Ok(timeout(CLIENT_TIMEOUT, stream.write_all(line.as_bytes())).await??)
}
