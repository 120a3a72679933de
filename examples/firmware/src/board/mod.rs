//! Arm's MPS2 with the image AN386, a Cortex-M4, as qemu emulates it. A port replaces this folder.

mod clock;
pub mod debugger;
mod ethernet;
pub mod memory;
mod register;

use hip_wire::Instant;

pub use self::clock::Clock;
pub use self::ethernet::Ethernet;
use self::register::Register;

const NVIC_ISER: Register = Register::at(0xe000_e100);
const NVIC_ICPR: Register = Register::at(0xe000_e280);
const WAKE_UPS: u32 = 1 << clock::INTERRUPT | 1 << ethernet::INTERRUPT;

pub fn start() -> (Clock, Ethernet) {
    memory::start();
    register::mask_interrupts();
    NVIC_ISER.write(WAKE_UPS);
    (Clock::start(), Ethernet::start())
}

/// Stops the processor until a frame or the deadline has come, or for a minute at most.
///
/// A pending interrupt ends the sleep even though it is masked, so there are no handlers. Each source
/// is cleared before it is checked, so that no wake-up is lost.
pub fn sleep(clock: &mut Clock, ethernet: &Ethernet, deadline: Option<Instant>) {
    clock.clear_alarm();
    ethernet.clear_interrupt();
    NVIC_ICPR.write(WAKE_UPS);
    if !ethernet.has_frame() && clock.set_alarm(deadline) {
        register::wait_for_interrupt();
    }
}
