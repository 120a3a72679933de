//! The heap, and how much of it and of the stack has ever been used.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use cortex_m_stack::stack_size;
use linked_list_allocator::LockedHeap;

/// The peak comes when a peer starts anew just after several rekeys. The stack has the rest of RAM.
pub const HEAP_SIZE: usize = 44 * 1024;

#[global_allocator]
static HEAP: Heap = Heap { allocator: LockedHeap::empty(), peak: AtomicUsize::new(0) };
static mut ARENA: MaybeUninit<[u8; HEAP_SIZE]> = MaybeUninit::uninit();

struct Heap {
    allocator: LockedHeap,
    peak: AtomicUsize,
}

pub(super) fn start() {
    let mut allocator = HEAP.allocator.lock();
    if allocator.size() == 0 {
        // SAFETY: Nothing else uses the arena, and the allocator gets it only once.
        unsafe { allocator.init((&raw mut ARENA).cast(), HEAP_SIZE) }
    }
}

// SAFETY: Each call goes to the allocator unchanged, and so does its result to the caller.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: Our caller has made the same promises.
        let block = unsafe { self.allocator.alloc(layout) };
        let end = (block.addr() + layout.size()).saturating_sub((&raw const ARENA).addr());
        self.peak.fetch_max(end, Relaxed);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: As in `alloc`.
        unsafe { self.allocator.dealloc(block, layout) }
    }
}

/// Where the highest block has ended, which counts the gaps below it too.
pub fn heap_peak() -> usize {
    HEAP.peak.load(Relaxed)
}

/// How much is gone of the paint that the stack got at the start.
pub fn stack_peak() -> u32 {
    stack_size() - cortex_m_stack::stack_painted()
}
