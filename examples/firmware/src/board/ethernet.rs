//! The LAN9118 Ethernet controller, as a device for smoltcp. Frames pass through FIFOs of 32-bit words.

use alloc::vec;
use alloc::vec::Vec;

use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;

use super::register::Register;

const BASE: usize = 0x4020_0000;
const RX_DATA: Register = Register::at(BASE);
const TX_DATA: Register = Register::at(BASE + 0x20);
const RX_STATUS: Register = Register::at(BASE + 0x40);
const IRQ_CFG: Register = Register::at(BASE + 0x54);
const INT_STS: Register = Register::at(BASE + 0x58);
const INT_EN: Register = Register::at(BASE + 0x5c);
const TX_CFG: Register = Register::at(BASE + 0x70);
const RX_FIFO_INF: Register = Register::at(BASE + 0x7c);
const TX_FIFO_INF: Register = Register::at(BASE + 0x80);
const PMT_CTRL: Register = Register::at(BASE + 0x84);
const MAC_CSR_CMD: Register = Register::at(BASE + 0xa4);
const MAC_CSR_DATA: Register = Register::at(BASE + 0xa8);
pub(super) const INTERRUPT: u32 = 13;

// The MAC's own registers, which are reached through MAC_CSR_CMD.
const MAC_CR: u32 = 1;
const MAC_ADDRH: u32 = 2;
const MAC_ADDRL: u32 = 3;

const PMT_READY: u32 = 1 << 0;
const IRQ_ENABLED_ACTIVE_HIGH: u32 = 1 << 8 | 1 << 4 | 1 << 0;
const INT_RX_STATUS: u32 = 1 << 3;
const TX_ON_IGNORING_STATUS: u32 = 1 << 1 | 1 << 2;
const TX_FIRST_AND_LAST_SEGMENT: u32 = 1 << 13 | 1 << 12;
const RX_ERROR: u32 = 1 << 15;
const CSR_BUSY: u32 = 1 << 31;
const CSR_READ: u32 = 1 << 30;
const MAC_ON_FULL_DUPLEX: u32 = 1 << 20 | 1 << 3 | 1 << 2;

const MAX_FRAME_LEN: usize = 1514;
const CRC_LEN: usize = 4;
const TX_COMMANDS_LEN: usize = 8;

pub struct Ethernet(());

impl Ethernet {
    pub(super) fn start() -> Self {
        while PMT_CTRL.read() & PMT_READY == 0 {}
        INT_EN.write(INT_RX_STATUS);
        IRQ_CFG.write(IRQ_ENABLED_ACTIVE_HIGH);
        TX_CFG.write(TX_ON_IGNORING_STATUS);
        MAC_CSR_DATA.write(MAC_ON_FULL_DUPLEX);
        command_mac(MAC_CR);
        Self(())
    }

    /// The address that the controller has loaded from its EEPROM.
    pub fn address(&self) -> EthernetAddress {
        let [[a, b, c, d], [e, f, ..]] = [MAC_ADDRL, MAC_ADDRH].map(|register| {
            command_mac(CSR_READ | register);
            MAC_CSR_DATA.read().to_le_bytes()
        });
        EthernetAddress([a, b, c, d, e, f])
    }

    pub(super) fn has_frame(&self) -> bool {
        (RX_FIFO_INF.read() >> 16) & 0xff > 0
    }

    pub(super) fn clear_interrupt(&self) {
        INT_STS.write(INT_RX_STATUS);
    }

    fn has_room(&self) -> bool {
        (TX_FIFO_INF.read() & 0xffff) as usize
            >= TX_COMMANDS_LEN + MAX_FRAME_LEN.next_multiple_of(4)
    }
}

fn command_mac(command: u32) {
    MAC_CSR_CMD.write(CSR_BUSY | command);
    while MAC_CSR_CMD.read() & CSR_BUSY != 0 {}
}

/// Empties the FIFO of one frame. One that is damaged or too long gives no bytes, which smoltcp skips.
fn read_frame() -> Vec<u8> {
    let status = RX_STATUS.read();
    let len = (status >> 16 & 0x3fff) as usize;
    let is_good = status & RX_ERROR == 0 && len <= MAX_FRAME_LEN + CRC_LEN;
    let mut frame = vec![0; if is_good { len.saturating_sub(CRC_LEN) } else { 0 }];
    let mut chunks = frame.chunks_mut(4);
    for _ in 0..len.div_ceil(4) {
        let word = RX_DATA.read().to_le_bytes();
        if let Some(chunk) = chunks.next() {
            chunk.copy_from_slice(&word[..chunk.len()]);
        }
    }
    frame
}

fn write_frame(frame: &[u8]) {
    TX_DATA.write(TX_FIRST_AND_LAST_SEGMENT | frame.len() as u32);
    TX_DATA.write(frame.len() as u32);
    for chunk in frame.chunks(4) {
        let mut word = [0; 4];
        word[..chunk.len()].copy_from_slice(chunk);
        TX_DATA.write(u32::from_le_bytes(word));
    }
}

impl phy::Device for Ethernet {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Room;

    fn receive(&mut self, _: Instant) -> Option<(Frame, Room)> {
        (self.has_frame() && self.has_room()).then(|| (Frame(read_frame()), Room(())))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room> {
        self.has_room().then_some(Room(()))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) =
            (Medium::Ethernet, MAX_FRAME_LEN);
        capabilities
    }
}

pub struct Frame(Vec<u8>);

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

/// Room for one frame in the FIFO.
pub struct Room(());

impl phy::TxToken for Room {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut frame = vec![0; len];
        let outcome = write(&mut frame);
        write_frame(&frame);
        outcome
    }
}
