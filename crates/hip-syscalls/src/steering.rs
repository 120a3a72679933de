//! Small BPF programs that give each of several threads the packets of its own peers.
//!
//! The number of threads is a power of two, and a peer's thread follows from the last bits of its
//! HIT, which its inbound SPIs share.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_LDX,
    BPF_MSH, BPF_RET, BPF_W, sock_filter,
};

use crate::check;

/// What a `BPF_RET` returns in place of a constant.
const ACCUMULATOR: u32 = 0x10;

fn classic(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Has a group of `SO_REUSEPORT` UDP sockets share datagrams by their SPI. HIP goes to the first.
pub fn steer_by_spi(socket: impl AsFd, threads: usize) -> io::Result<()> {
    let program = [
        classic(BPF_LD | BPF_W | BPF_ABS, 0),
        classic(BPF_ALU | BPF_AND | BPF_K, threads as u32 - 1),
        classic(BPF_RET | ACCUMULATOR, 0),
    ];
    attach(socket, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// Has a raw socket take only the ESP whose SPI, masked, is `ending`.
pub fn keep_spis(
    socket: impl AsFd,
    has_ipv4_header: bool,
    mask: u32,
    ending: u32,
) -> io::Result<()> {
    let program = [
        classic(
            if has_ipv4_header { BPF_LDX | BPF_B | BPF_MSH } else { BPF_LDX | libc::BPF_IMM },
            0,
        ),
        classic(BPF_LD | BPF_W | BPF_IND, 0),
        classic(BPF_ALU | BPF_AND | BPF_K, mask),
        sock_filter { jf: 1, ..classic(BPF_JMP | BPF_JEQ | BPF_K, ending) },
        classic(BPF_RET | BPF_K, u32::MAX),
        classic(BPF_RET | BPF_K, 0),
    ];
    attach(socket, libc::SO_ATTACH_FILTER, &program)
}

fn attach(socket: impl AsFd, option: i32, program: &[sock_filter]) -> io::Result<()> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel only reads `program`, and as many instructions as it says.
    check(unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, option, (&raw const program).cast(), len)
    })
    .map(drop)
}

/// Chooses a TUN device's queue by the last byte of the destination address.
#[derive(Debug)]
pub struct TunSteering(OwnedFd);

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// The start of `bpf_attr` for `BPF_PROG_LOAD`. The kernel takes the rest as zero.
#[repr(C)]
struct ProgramLoad {
    kind: u32,
    len: u32,
    instructions: u64,
    licence: u64,
}

impl TunSteering {
    /// Needs `CAP_BPF`, unless the system allows eBPF to all.
    pub fn load() -> io::Result<Self> {
        const PROG_LOAD: libc::c_long = 5;
        const SOCKET_FILTER: u32 = 1;
        const MOVE_REGISTER: u32 = 0xbf;
        const EXIT: u32 = 0x95;
        let plain = |code: u32, immediate| Instruction {
            code: code as u8,
            registers: 0,
            offset: 0,
            immediate,
        };
        // A packet load wants the context in r6. The registers are a C bit field.
        let r1_to_r6 = if cfg!(target_endian = "little") { 0x16 } else { 0x61 };
        let program = [
            Instruction { registers: r1_to_r6, ..plain(MOVE_REGISTER, 0) },
            plain(BPF_LD | BPF_B | BPF_ABS, 0),
            Instruction { offset: 2, ..plain(BPF_JMP | BPF_JGE | BPF_K, 0x60) },
            plain(BPF_LD | BPF_B | BPF_ABS, 19),
            plain(EXIT, 0),
            plain(BPF_LD | BPF_B | BPF_ABS, 39),
            plain(EXIT, 0),
        ];
        let load = ProgramLoad {
            kind: SOCKET_FILTER,
            len: program.len() as u32,
            instructions: program.as_ptr() as usize as u64,
            licence: c"MIT".as_ptr() as usize as u64,
        };
        // SAFETY: the kernel only reads `load`, and the instructions and string that it points to.
        let fd =
            unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of_val(&load)) }
                as libc::c_int;
        check(fd)?;
        // SAFETY: the call has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The device keeps the program.
    pub fn attach(&self, tun: impl AsFd) -> io::Result<()> {
        let program = self.0.as_raw_fd();
        // SAFETY: this request reads one `int`.
        check(unsafe {
            libc::ioctl(tun.as_fd().as_raw_fd(), libc::TUNSETSTEERINGEBPF as _, &raw const program)
        })
        .map(drop)
    }
}
