//! A host whose private key lives elsewhere: `cargo run --example secure_element`.
//!
//! A thread plays the chip. Like a real one, it makes its own P-256 key, gives out the public
//! point, and signs 32-byte digests.

use std::error::Error;
use std::sync::mpsc::{self, Sender};

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_wire::crypto::{CryptoError, Random, Signer};
use hip_wire::{Config, Endpoint, Event, HostIdentity, Instant, Path, PeerConfig, State};
use sha2::{Digest, Sha384};

/// A digest to sign, and where to send r and s.
type Command = ([u8; 32], Sender<Vec<u8>>);

struct SecureElement {
    bus: Sender<Command>,
    public: HostIdentity,
}

impl Signer for SecureElement {
    fn identity(&self) -> &HostIdentity {
        &self.public
    }

    fn sign(&self, message: &[u8], _: &mut dyn Random) -> Result<Vec<u8>, CryptoError> {
        // HIP hashes with SHA-384 on P-256 too, and ECDSA takes the leftmost 32 bytes of that.
        // A chip that insists on hashing the message with SHA-256 cannot be used.
        let digest = Sha384::digest(message);
        let (reply, signature) = mpsc::channel();
        let command = (std::array::from_fn(|at| digest[at]), reply);
        self.bus.send(command).map_err(|_| CryptoError::SigningFailed)?;
        // r and then s, 32 bytes each. A chip that answers in DER needs converting.
        signature.recv().map_err(|_| CryptoError::SigningFailed)
    }
}

/// Returns the chip's bus and its public point: x and y.
fn power_up_chip() -> Result<(Sender<Command>, [u8; 64]), Box<dyn Error>> {
    use p256::ecdsa::signature::hazmat::PrehashSigner;
    use p256::ecdsa::{Signature, SigningKey};
    use p256::elliptic_curve::Generate;

    let key = SigningKey::try_generate()?;
    let point = key.verifying_key().to_sec1_point(false).as_bytes()[1..].try_into()?;
    let (bus, commands) = mpsc::channel::<Command>();
    std::thread::spawn(move || {
        for (digest, reply) in commands {
            println!("the chip signs");
            if let Ok::<Signature, _>(signature) = key.sign_prehash(&digest) {
                reply.send(signature.to_bytes().to_vec()).ok();
            }
        }
    });
    Ok((bus, point))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (bus, point) = power_up_chip()?;
    let chip = SecureElement { bus, public: HostIdentity::ecdsa_p256(&point) };
    let mut board = Endpoint::new(Config::default(), DefaultProvider, chip, SystemRandom::new()?)?;

    // An ordinary host connects to it, and so checks the chip's signatures on R1, R2 and UPDATE.
    let mut random = SystemRandom::new()?;
    let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
    let mut laptop = Endpoint::new(Config::default(), DefaultProvider, identity, random)?;
    let now = Instant::ZERO;
    laptop.set_peer(now, board.hit(), PeerConfig::at("192.0.2.1:10500".parse()?))?;
    board.set_peer(now, laptop.hit(), PeerConfig::default())?;
    laptop.connect(now, board.hit())?;
    for _ in 0..4 {
        deliver(&mut laptop, "192.0.2.2:10500", &mut board)?;
        deliver(&mut board, "192.0.2.1:10500", &mut laptop)?;
    }
    assert_eq!(laptop.state(board.hit()), State::Established);
    println!("{} has proved its identity", board.hit());
    Ok(())
}

fn deliver(from: &mut Endpoint, address: &str, to: &mut Endpoint) -> Result<(), Box<dyn Error>> {
    let (now, path) = (Instant::ZERO, Path::udp(address.parse()?));
    while from.poll_timeout() == Some(now) {
        from.handle_timeout(now);
    }
    while let Some(event) = from.poll_event() {
        if let Event::Transmit(transmit) = event {
            to.handle_datagram(now, path, &transmit.payload)?;
        }
    }
    Ok(())
}
