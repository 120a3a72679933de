//! What the MPS2 lacks, and qemu lends through semihosting: random numbers, storage and settings.
//! That faults on a chip that has no debugger attached, as `println` does.

use hip_crypto::{Identity, KeyAlgorithm};
use hip_wire::Hit;
use hip_wire::crypto::Random;
use semihosting::experimental::{env, random};
use semihosting::fs::{self, File};
use semihosting::io::{ErrorKind, Read};
use semihosting::{eprintln, process};
use zeroize::Zeroizing;

const KEY_FILE: &core::ffi::CStr = c"board.key";

/// The /dev/urandom of the machine that runs qemu.
///
/// A REAL BOARD MUST SUPPLY ITS OWN: a hardware generator that has passed its health checks, or a
/// cryptographic generator seeded from one at every boot. Every key comes from here. With a fixed
/// seed, a serial number or a timer, the protocol still works and protects nothing. If the source
/// fails, stop.
pub struct HostRandom;

impl Random for HostRandom {
    fn fill(&mut self, bytes: &mut [u8]) {
        random::fill_bytes(bytes).unwrap_or_else(|_| fail("no random numbers"));
    }
}

/// The board's key, which its first start makes. A real board keeps it in protected flash.
#[inline(never)]
pub fn identity() -> Identity {
    match File::open(KEY_FILE) {
        Ok(file) => load_identity(file).unwrap_or_else(|| fail("board.key holds no key")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            make_identity().unwrap_or_else(|| fail("cannot write board.key"))
        }
        Err(_) => fail("cannot read board.key"),
    }
}

fn load_identity(mut file: File) -> Option<Identity> {
    let mut scalar = Zeroizing::new([0; 32]);
    file.read_exact(&mut *scalar).ok()?;
    Identity::from_scalar(&*scalar).ok()
}

fn make_identity() -> Option<Identity> {
    let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut HostRandom).ok()?;
    fs::write(KEY_FILE, identity.to_scalar()?.expose()).ok()?;
    Some(identity)
}

/// The one host that may connect, from qemu's `-append`. A real board is told when it is set up.
#[inline(never)]
pub fn peer() -> Hit {
    let arguments = env::args::<512>().unwrap_or_else(|_| fail("the image's path is too long"));
    let hit = (&arguments).flatten().last().and_then(|text| text.parse().ok());
    hit.unwrap_or_else(|| fail("give the peer's HIT as the argument"))
}

/// A real board resets.
pub fn fail(reason: &str) -> ! {
    eprintln!("failed: {reason}");
    process::exit(1)
}

/// Printing a panic's place and message would cost tens of kilobytes of flash.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    fail("a panic, perhaps for want of heap")
}
