//! The board's registers, and two instructions of its processor.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ptr;

#[derive(Clone, Copy)]
pub(super) struct Register(usize);

impl Register {
    /// A word among the peripherals or the processor's own registers, where Rust keeps no data.
    pub(super) const fn at(address: usize) -> Self {
        assert!(matches!(address, 0x4000_0000..0x6000_0000 | 0xe000_e000..0xe000_f000));
        assert!(address.is_multiple_of(4));
        Self(address)
    }

    pub(super) fn read(self) -> u32 {
        // SAFETY: `at` has checked the address, and none of this folder's devices has DMA.
        unsafe { ptr::with_exposed_provenance::<u32>(self.0).read_volatile() }
    }

    pub(super) fn write(self, value: u32) {
        // SAFETY: As in `read`.
        unsafe { ptr::with_exposed_provenance_mut::<u32>(self.0).write_volatile(value) }
    }
}

pub(super) fn mask_interrupts() {
    // SAFETY: It sets PRIMASK and nothing else.
    unsafe { asm!("cpsid i", options(nostack, preserves_flags)) }
}

pub(super) fn wait_for_interrupt() {
    // SAFETY: It finishes the pending writes, and waits.
    unsafe { asm!("dsb", "wfi", options(nostack, preserves_flags)) }
}
