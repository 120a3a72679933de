//! The frames of a pcapng stream (draft-ietf-opsawg-pcapng).
//!
//! pcap-file's reader stops at any option that it dislikes, such as a comment that is not UTF-8. This
//! one reads only what gives a frame its bytes, its link type and its time.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::Result;
use pcap_file::DataLink;

use super::frame::{CaptureEnd, Frame, MAX_RECORD_LEN};

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
const END_OF_OPTIONS: u64 = 0;
const IF_TSRESOL: u64 = 9;
const IF_TSOFFSET: u64 = 14;
const MAX_INTERFACES: usize = 1 << 16;

pub(super) fn read(
    input: impl Read,
    mut each: impl FnMut(Frame<'_>) -> Result<()>,
) -> Result<CaptureEnd> {
    let mut blocks = Blocks { input: io::BufReader::new(input), is_big: false, body: Vec::new() };
    let mut interfaces = Vec::new();
    loop {
        let (kind, body) = match blocks.next() {
            Ok(Some(block)) => block,
            Ok(None) => return Ok(CaptureEnd::Whole),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Ok(CaptureEnd::CutOff);
            }
            Err(error) => return Ok(CaptureEnd::Damaged(error.to_string())),
        };
        let damaged = |cause: &str| Ok(CaptureEnd::Damaged(cause.into()));
        match kind {
            SECTION_HEADER => interfaces.clear(),
            INTERFACE_DESCRIPTION if interfaces.len() == MAX_INTERFACES => {
                return damaged("it describes too many interfaces");
            }
            INTERFACE_DESCRIPTION => match Interface::parse(body) {
                Some(interface) => interfaces.push(interface),
                None => return damaged("an interface's description is too short"),
            },
            OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => {
                let Some(Packet { interface, ticks, bytes }) = Packet::parse(kind, body) else {
                    return damaged("a frame is longer than its block");
                };
                let Some(interface) = interfaces.get(interface) else {
                    return damaged("a frame's interface is not described");
                };
                // A simple block does not tell where the snap length ends and the padding begins.
                let snapped = bytes.get(..interface.snap_len).filter(|_| kind == SIMPLE_PACKET);
                let time = ticks.and_then(|ticks| interface.time(ticks));
                each(Frame { time, link: interface.link, bytes: snapped.unwrap_or(bytes) })?;
            }
            _ => {}
        }
    }
}

struct Blocks<R> {
    input: io::BufReader<R>,
    is_big: bool,
    body: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    /// A block's type and the start of its body. The rest of a long one is skipped.
    fn next(&mut self) -> io::Result<Option<(u32, Fields<'_>)>> {
        if io::BufRead::fill_buf(&mut self.input)?.is_empty() {
            return Ok(None);
        }
        let (kind, len) = (self.word()?, self.word()?);
        let (kind, mut framing) = (self.decode(kind), 12);
        if kind == SECTION_HEADER {
            let magic = self.word()?;
            (self.is_big, framing) = (magic == BYTE_ORDER_MAGIC.to_be_bytes(), 16);
            if self.decode(magic) != BYTE_ORDER_MAGIC {
                return Err(io::Error::other("a section has no known byte order"));
            }
        }
        let body_len = self.decode(len).checked_sub(framing).filter(|len| len % 4 == 0);
        let body_len = body_len.ok_or_else(|| io::Error::other("a block's length is not valid"))?;
        let mut body = (&mut self.input).take(body_len.into());
        self.body.clear();
        (&mut body).take(MAX_RECORD_LEN as u64).read_to_end(&mut self.body)?;
        io::copy(&mut body, &mut io::sink())?;
        if self.word()? != len {
            return Err(io::Error::other("a block's two lengths differ"));
        }
        Ok(Some((kind, Fields { rest: &self.body, is_big: self.is_big })))
    }

    fn word(&mut self) -> io::Result<[u8; 4]> {
        let mut word = [0; 4];
        self.input.read_exact(&mut word).map(|()| word)
    }

    fn decode(&self, word: [u8; 4]) -> u32 {
        if self.is_big { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
    }
}

struct Fields<'a> {
    rest: &'a [u8],
    is_big: bool,
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(len).ok()?)
    }

    fn number(&mut self, len: u64) -> Option<u64> {
        let (bytes, push) = (self.bytes(len)?.iter(), |sum, &byte| sum << 8 | u64::from(byte));
        Some(if self.is_big { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    /// `None` also where the options are damaged.
    fn option(&mut self) -> Option<(u64, Self)> {
        let (code, len) = (self.number(2).filter(|&code| code != END_OF_OPTIONS)?, self.number(2)?);
        let rest = &self.bytes(len.next_multiple_of(4))?[..len as usize];
        Some((code, Self { rest, is_big: self.is_big }))
    }
}

struct Interface {
    link: DataLink,
    snap_len: usize,
    ticks_per_second: Option<u128>,
    offset_seconds: i64,
}

impl Interface {
    fn parse(mut body: Fields<'_>) -> Option<Self> {
        let (link, _reserved, snap_len) = (body.number(2)?, body.number(2)?, body.number(4)?);
        let mut interface = Self {
            link: DataLink::from(link as u32),
            snap_len: if snap_len == 0 { usize::MAX } else { snap_len as usize },
            ticks_per_second: Some(1_000_000),
            offset_seconds: 0,
        };
        while let Some((code, mut value)) = body.option() {
            match (code, value.rest) {
                (IF_TSRESOL, &[resolution]) => {
                    let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    interface.ticks_per_second = base.checked_pow((resolution & 0x7f).into());
                }
                (IF_TSOFFSET, _) => interface.offset_seconds = value.number(8).unwrap_or(0) as i64,
                _ => {}
            }
        }
        Some(interface)
    }

    fn time(&self, ticks: u64) -> Option<Duration> {
        let (ticks, rate) = (u128::from(ticks), self.ticks_per_second?);
        let seconds = ((ticks / rate) as u64).checked_add_signed(self.offset_seconds)?;
        Some(Duration::new(seconds, (ticks % rate * 1_000_000_000 / rate) as u32))
    }
}

struct Packet<'a> {
    interface: usize,
    ticks: Option<u64>,
    bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    fn parse(kind: u32, mut body: Fields<'a>) -> Option<Self> {
        if kind == SIMPLE_PACKET {
            let len = body.number(4)?;
            return Some(Self {
                interface: 0,
                ticks: None,
                bytes: body.bytes(len).unwrap_or(body.rest),
            });
        }
        let interface = match kind {
            OBSOLETE_PACKET => (body.number(2)?, body.number(2)?).0,
            _ => body.number(4)?,
        };
        let ticks = body.number(4)? << 32 | body.number(4)?;
        let (captured_len, _original_len) = (body.number(4)?, body.number(4)?);
        Some(Self {
            interface: interface as usize,
            ticks: Some(ticks),
            bytes: body.bytes(captured_len)?,
        })
    }
}
