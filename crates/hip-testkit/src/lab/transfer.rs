//! A TCP stream that runs until told to stop, and is then compared by checksum.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use sha2::{Digest, Sha256};

use super::{Host, TIMEOUT, wait_for};

const CHUNK_LEN: usize = 64 * 1024;

pub struct Transfer {
    stopping: Arc<AtomicBool>,
    received: Arc<AtomicUsize>,
    ends: Vec<JoinHandle<Vec<u8>>>,
}

impl Transfer {
    pub fn start(from: &Host, to: &Host) -> Self {
        Self::between(from, to, to.at_hit(0).ip(), from.at_hit(0).ip())
    }

    /// To `address`, which must see it come from `origin`.
    pub fn between(from: &Host, to: &Host, address: IpAddr, origin: IpAddr) -> Self {
        let listener = to.enter(|| TcpListener::bind((address, 0)).unwrap());
        let mut sender = from.enter(|| {
            TcpStream::connect_timeout(&listener.local_addr().unwrap(), TIMEOUT).unwrap()
        });
        let (mut receiver, seen) = listener.accept().unwrap();
        assert_eq!(seen.ip(), origin);
        sender.set_write_timeout(Some(TIMEOUT)).unwrap();
        receiver.set_read_timeout(Some(TIMEOUT)).unwrap();

        let (stopping, received) =
            (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (stop, count) = (stopping.clone(), received.clone());
        let sending = thread::spawn(move || {
            let (mut random, mut chunk, mut hash) =
                (fastrand::Rng::with_seed(1), vec![0; CHUNK_LEN], Sha256::new());
            while !stop.load(Relaxed) {
                random.fill(&mut chunk);
                hash.update(&chunk);
                sender.write_all(&chunk).unwrap();
            }
            hash.finalize().to_vec()
        });
        let receiving = thread::spawn(move || {
            let (mut chunk, mut hash) = (vec![0; CHUNK_LEN], Sha256::new());
            while let len @ 1.. = receiver.read(&mut chunk).unwrap() {
                hash.update(&chunk[..len]);
                count.fetch_add(len, Relaxed);
            }
            hash.finalize().to_vec()
        });
        Self { stopping, received, ends: vec![sending, receiving] }
    }

    /// Waits for more data than the socket buffers can have held when this was called.
    #[track_caller]
    pub fn advance(&self) {
        self.advance_by(8 << 20);
    }

    #[track_caller]
    pub fn advance_by(&self, bytes: usize) {
        let start = self.received.load(Relaxed);
        wait_for("the transfer to advance", || {
            self.received.load(Relaxed).wrapping_sub(start) >= bytes
        });
    }

    /// Checks that every byte arrived as it was sent.
    #[track_caller]
    pub fn finish(mut self) {
        self.stopping.store(true, Relaxed);
        let hashes: Vec<_> = self.ends.drain(..).map(|end| end.join().unwrap()).collect();
        assert!(self.received.load(Relaxed) > 0);
        assert_eq!(hashes[0], hashes[1]);
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.stopping.store(true, Relaxed);
    }
}
