//! A web page over HIP, from a Cortex-M4 with Ethernet and no operating system.
//!
//! ```text
//! http     the page
//! overlay  smoltcp: TCP on IPv6, with the HIT as its address
//! hip      hip-wire and hip-tunnel: IPv6 packets in, datagrams out, and back
//! uplink   smoltcp: UDP port 10500, IPv4 and ARP
//! board    the Ethernet controller, the timers and the heap
//! ```
//!
//! The two stacks share no socket, so only the peer can reach the page, and only through ESP.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

extern crate alloc;

mod board;
mod hip;
mod http;
mod overlay;
mod time;
mod uplink;

use semihosting::println;

use crate::board::debugger;
use crate::hip::Host;
use crate::overlay::Overlay;
use crate::uplink::Uplink;

#[cortex_m_rt::entry]
fn main() -> ! {
    let (mut clock, ethernet) = board::start();
    let mut host = Host::new(debugger::identity(), debugger::peer());
    let mut uplink = Uplink::new(ethernet);
    let mut overlay = Overlay::new(&mut host);
    println!("this board is {}", host.hit());

    // One frame is taken in each turn, and all that comes of it is sent. That bounds the queues.
    loop {
        if let Some((from, mut datagram)) = uplink.receive(clock.now()) {
            host.receive(&mut clock, from, &mut datagram);
        }
        host.poll(clock.now());
        overlay.poll(clock.now(), &mut host);
        host.poll(clock.now());
        for (path, payload) in host.datagrams() {
            uplink.send(clock.now(), path.remote, &payload);
        }

        let now = clock.now();
        let deadlines = [uplink.deadline(now), host.deadline(), overlay.deadline(now)];
        board::sleep(&mut clock, uplink.ethernet(), deadlines.into_iter().flatten().min());
    }
}
