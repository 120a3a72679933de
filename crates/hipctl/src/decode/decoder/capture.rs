//! The frames of a pcap or pcapng stream.

use std::cell::Cell;
use std::error::Error;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::Result;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapReader, PcapTsResolution};

use super::frame::{CaptureEnd, Frame, MAX_RECORD_LEN};
use super::pcapng;

/// Why nothing at all can be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NoCapture(pub(super) String);

pub(super) fn read(
    mut input: impl Read,
    each: impl FnMut(Frame<'_>) -> Result<()>,
) -> Result<CaptureEnd> {
    let mut magic = Vec::new();
    (&mut input).take(4).read_to_end(&mut magic).map_err(|error| NoCapture(error.to_string()))?;
    let has_ended = Cell::new(false);
    let input = EofDetector { input: magic.chain(input), has_ended: &has_ended };
    let refusal = |cause: &str| Err(NoCapture(cause.into()).into());
    let ending = match magic[..] {
        [0x0a, 0x0d, 0x0d, 0x0a] => pcapng::read(input, each)?,
        [0xa1, 0xb2, 0xc3, 0xd4] | [0xa1, 0xb2, 0x3c, 0x4d] => read_pcap(input, each)?,
        [0xd4, 0xc3, 0xb2, 0xa1] | [0x4d, 0x3c, 0xb2, 0xa1] => read_pcap(input, each)?,
        [] => return refusal("it is empty"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [0xfd, b'7', b'z', b'X'] => {
            return refusal("it is compressed; unpack it into `hipctl decode -`");
        }
        _ => return refusal("it is neither pcap nor pcapng"),
    };
    Ok(match ending {
        // The pcap reader says the same of a full buffer as of the end of the input.
        CaptureEnd::CutOff if !has_ended.get() => {
            CaptureEnd::Damaged("a record is longer than 1 MiB".into())
        }
        ending => ending,
    })
}

fn read_pcap(
    input: impl Read,
    mut each: impl FnMut(Frame<'_>) -> Result<()>,
) -> Result<CaptureEnd> {
    let mut reader = match PcapReader::with_capacity(input, MAX_RECORD_LEN) {
        Ok(reader) => reader,
        Err(error) => return Ok(ending(error)),
    };
    let header = reader.header();
    let nanos = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
    // The upper bits tell of a frame check sequence.
    let link = DataLink::from(u32::from(header.datalink) & 0xffff);
    // Raw, since some writers exceed their own snap length.
    while let Some(packet) = reader.next_raw_packet() {
        let packet = match packet {
            Ok(packet) => packet,
            Err(error) => return Ok(ending(error)),
        };
        if packet.incl_len > packet.orig_len {
            return Ok(CaptureEnd::Damaged("a record is longer than its frame".into()));
        }
        let fraction = Duration::from_nanos(u64::from(packet.ts_frac) * nanos);
        let time = Some(Duration::from_secs(packet.ts_sec.into()) + fraction);
        each(Frame { time, link, bytes: &packet.data })?;
    }
    Ok(CaptureEnd::Whole)
}

fn ending(error: impl Error + Send + Sync + 'static) -> CaptureEnd {
    let error = anyhow::Error::new(error);
    match error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => CaptureEnd::CutOff,
        _ => CaptureEnd::Damaged(format!("{error:#}")),
    }
}

struct EofDetector<'a, R> {
    input: R,
    has_ended: &'a Cell<bool>,
}

impl<R: Read> Read for EofDetector<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        self.has_ended.set(len == 0);
        Ok(len)
    }
}
