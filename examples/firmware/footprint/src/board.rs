//! What a board supplies: random numbers, a clock and a heap. Here qemu lends the first two
//! through semihosting, which faults on a chip that has no debugger attached.

use alloc::vec::Vec;
use core::time::Duration;

use hip_wire::crypto::Random;
use hip_wire::{Instant, Role};
use semihosting::experimental::{env, random};
use semihosting::sys::arm_compat::sys_clock;
use semihosting::{eprintln, println, process};

const HEAP_SIZE: usize = if cfg!(feature = "post-quantum") { 30 } else { 15 } * 1024;

#[global_allocator]
static HEAP: emballoc::Allocator<HEAP_SIZE> = emballoc::Allocator::new();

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

/// A real board reads a timer that runs on in sleep and does not wrap.
pub fn now() -> Instant {
    let hundredths = sys_clock().unwrap_or_else(|_| fail("no clock"));
    Instant::ZERO + Duration::from_millis(10 * hundredths as u64)
}

/// Reads qemu's `-append`: the board's name, and perhaps how much of the heap it may use. The rest
/// of the heap is returned, so that a series of runs can find the least that will do.
pub fn start() -> (Role, Vec<u8>) {
    let arguments = env::args::<128>().unwrap_or_else(|_| fail("no arguments"));
    let mut arguments = (&arguments).skip(1).flatten();
    let role = if arguments.next() == Some("alice") { Role::Initiator } else { Role::Responder };
    let limit = arguments.next().and_then(|text| text.parse().ok()).unwrap_or(HEAP_SIZE);
    (role, core::hint::black_box(Vec::with_capacity(HEAP_SIZE.saturating_sub(limit))))
}

/// Reports how much of the stack's paint is gone, and ends qemu.
pub fn finish() -> ! {
    let (size, untouched) = (cortex_m_stack::stack_size(), cortex_m_stack::stack_painted());
    if untouched == 0 {
        fail("the stack overflowed");
    }
    println!("closed, having used {} bytes of stack and a heap of {HEAP_SIZE}", size - untouched);
    process::exit(0)
}

pub fn fail(reason: &str) -> ! {
    eprintln!("failed: {reason}");
    process::exit(1)
}

/// Printing a panic's place and message would cost tens of kilobytes of flash.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    fail("a panic, perhaps for want of heap")
}
