//! What the readers of pcap and pcapng give.

use std::time::Duration;

use pcap_file::DataLink;

/// Four times the longest frame that tcpdump writes.
pub(super) const MAX_RECORD_LEN: usize = 1 << 20;

pub(super) struct Frame<'a> {
    /// Since 1970.
    pub(super) time: Option<Duration>,
    pub(super) link: DataLink,
    pub(super) bytes: &'a [u8],
}

/// How a capture ends.
pub(super) enum CaptureEnd {
    Whole,
    CutOff,
    Damaged(String),
}
