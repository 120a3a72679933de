//! The same exchange in every wrapping.

use etherparse::{IpFragOffset, Ipv4Header, Ipv6FragmentHeader, Ipv6Header, PacketBuilder};
use hip_testkit::pcap;

use crate::{RAW, REKEY, Sample};

const ETHERNET: u32 = 1;
const SECONDS: u32 = 1_800_000_000;

type Writer = fn(&[Vec<u8>]) -> Vec<u8>;
type Order = fn(u32) -> [u8; 4];
const ORDERS: [Order; 2] = [u32::to_le_bytes, u32::to_be_bytes];

/// Two 16-bit fields.
fn halves(order: Order, first: u32, second: u32) -> u32 {
    if order(1)[0] == 1 { second << 16 | first } else { first << 16 | second }
}

/// Every frame is a quarter of a second past [`SECONDS`].
fn classic(order: Order, is_nano: bool, link: u32, snap: usize, frames: &[Vec<u8>]) -> Vec<u8> {
    let (magic, quarter) =
        if is_nano { (0xa1b2_3c4d, 250_000_000) } else { (0xa1b2_c3d4, 250_000) };
    let mut file = [magic, halves(order, 2, 4), 0, 0, snap as u32, link].map(order).concat();
    for frame in frames {
        let kept = &frame[..frame.len().min(snap)];
        file.extend([SECONDS, quarter, kept.len() as u32, frame.len() as u32].map(order).concat());
        file.extend(kept);
    }
    file
}

fn block(order: Order, kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
    let mut body: Vec<u8> =
        words.iter().copied().flat_map(order).chain(data.iter().copied()).collect();
    body.resize(body.len().next_multiple_of(4), 0);
    let len = order(body.len() as u32 + 12);
    [&order(kind)[..], &len, &body, &len].concat()
}

/// Frames take turns: a simple block on Ethernet, and an enhanced one on a raw IP interface.
fn section(order: Order, frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = block(order, 0x0a0d_0d0a, &[0x1a2b_3c4d, halves(order, 1, 0), !0, !0], &[]);
    for link in [ETHERNET, 101] {
        file.extend(block(order, 1, &[halves(order, link, 0), 0], &[]));
    }
    file.extend(block(order, 0x7777, &[], b"a block of no known type"));
    for (index, frame) in frames.iter().enumerate() {
        let len = frame.len() as u32;
        file.extend(match index % 2 {
            0 => block(order, 3, &[len], frame),
            _ => block(order, 6, &[1, 0, 1_500_000, len - 14, len - 14], &frame[14..]),
        });
    }
    file
}

#[track_caller]
fn assert_same(sample: &Sample, capture: Vec<u8>) -> crate::Report {
    let (expected, report) = (sample.decode(), sample.with_capture(capture).decode());
    report.assert_all_passed();
    assert_eq!(
        (report.packets.len(), report.payloads()),
        (expected.packets.len(), expected.payloads())
    );
    report
}

#[test]
fn pcap_in_both_byte_orders_and_both_resolutions() {
    let sample = Sample::vector(REKEY);
    for order in ORDERS {
        for is_nano in [false, true] {
            let report =
                assert_same(&sample, classic(order, is_nano, ETHERNET, 65535, &sample.frames()));
            assert_eq!(report.packets[0]["time"], f64::from(SECONDS) + 0.25);
        }
    }
}

#[test]
fn pcapng_with_several_sections_and_interfaces() {
    let sample = Sample::vector(REKEY);
    let frames = sample.frames();
    let report = assert_same(
        &sample,
        [section(ORDERS[0], &frames[..3]), section(ORDERS[1], &frames[3..])].concat(),
    );
    assert!(report.packets[0]["time"].is_null());
    assert_eq!(report.packets[1]["time"], 1.5);
}

fn option(order: Order, code: u32, value: &[u8]) -> Vec<u8> {
    let mut option = [&order(halves(order, code, value.len() as u32))[..], value].concat();
    option.resize(option.len().next_multiple_of(4), 0);
    option
}

#[test]
fn pcapng_options_and_blocks_that_are_not_needed_stop_nothing() {
    let sample = Sample::vector(REKEY);
    for order in ORDERS {
        let latin1 = [1, 2, 3].map(|code| option(order, code, b"caf\xe9")).concat();
        let wrong_sizes = [4, 8, 13, 2988].map(|code| option(order, code, &[1; 3])).concat();
        let overlong = order(halves(order, 1, 999)).to_vec();
        for options in [latin1, wrong_sizes, overlong] {
            let header = [0x1a2b_3c4d, halves(order, 1, 0), !0, !0];
            let mut file = block(order, 0x0a0d_0d0a, &header, &options);
            // Picoseconds, from an offset.
            let offset = if order(1)[0] == 1 { [SECONDS, 0] } else { [0, SECONDS] }.map(order);
            let clock = [option(order, 9, &[12]), option(order, 14, &offset.concat())].concat();
            let link = [halves(order, ETHERNET, 7), 0];
            file.extend(block(order, 1, &link, &[&clock[..], &options].concat()));
            // Names, statistics, and another protocol's secrets.
            for (kind, len) in [(4, 3), (5, 0), (10, 2 << 20)] {
                file.extend(block(order, kind, &[], &vec![0xe9; len]));
            }
            for (mut frame, kind) in sample.frames().into_iter().zip([6, 2].into_iter().cycle()) {
                let len = frame.len() as u32;
                frame.resize(frame.len().next_multiple_of(4), 0);
                let words = [0, 58, 891_896_832, len, len];
                file.extend(block(order, kind, &words, &[&frame[..], &options].concat()));
            }
            assert_eq!(assert_same(&sample, file).packets[0]["time"], f64::from(SECONDS) + 0.25);
        }
    }
}

#[test]
fn every_link_type() {
    for sample in [REKEY, RAW].map(Sample::vector) {
        let frames = sample.frames();
        let kind = &frames[0][12..14];
        let headers = [
            (ETHERNET, [&[0; 12][..], &[0x81, 0, 0, 7], kind].concat()),
            (ETHERNET, [&[0; 12][..], &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 8], kind].concat()),
            (113, [&[0, 4, 0, 1, 0, 6][..], &[0; 8], kind].concat()),
            (276, [kind, &[0; 18]].concat()),
            (101, vec![]),
            (0, vec![2, 0, 0, 0]),
            (108, vec![0, 0, 0, 2]),
        ];
        for (link, header) in headers {
            // With a trailer, as from padding or a frame check sequence.
            let frames: Vec<_> =
                frames.iter().map(|frame| [&header, &frame[14..], &[0xee; 4]].concat()).collect();
            assert_same(&sample, classic(ORDERS[0], false, link, 65535, &frames));
        }
        let wifi = sample.with_capture(classic(ORDERS[0], false, 127, 65535, &frames));
        wifi.run(&[]).fails_with("link type 127 is not supported");
    }
}

/// Pieces of 256 bytes, last first.
fn fragments(id: u16, frame: &[u8]) -> Vec<Vec<u8>> {
    let (link, ip) = frame.split_at(14);
    let payload = &ip[if ip[0] >> 4 == 4 { 20 } else { 40 }..];
    let piece = |(index, data): (usize, &[u8])| {
        let offset = IpFragOffset::try_new(index as u16 * 32).unwrap();
        let has_more = (index + 1) * 256 < payload.len();
        let header = if let Ok((mut v4, _)) = Ipv4Header::from_slice(ip) {
            (v4.identification, v4.fragment_offset, v4.more_fragments) = (id, offset, has_more);
            v4.set_payload_len(data.len()).unwrap();
            v4.to_bytes().to_vec()
        } else {
            let mut v6 = Ipv6Header::from_slice(ip).unwrap().0;
            let fragment = Ipv6FragmentHeader::new(v6.next_header, offset, has_more, id.into());
            (v6.next_header, v6.payload_length) = (44.into(), 8 + data.len() as u16);
            [&v6.to_bytes()[..], &fragment.to_bytes()].concat()
        };
        [link, &header, data].concat()
    };
    payload.chunks(256).enumerate().map(piece).rev().collect()
}

#[test]
fn fragments_are_joined_and_a_lost_one_is_reported() {
    for sample in [REKEY, RAW].map(Sample::vector) {
        let mut cut: Vec<_> =
            (0..).zip(sample.frames()).map(|(id, frame)| fragments(id, &frame)).collect();
        assert!(cut[1].len() > 1);
        assert_same(&sample, pcap::write(cut.concat()));

        let twice = cut.concat().into_iter().flat_map(|piece| [piece.clone(), piece]);
        sample.with_capture(pcap::write(twice)).decode().assert_all_passed();

        cut[1].remove(0);
        let report = sample.with_capture(pcap::write(cut.concat())).decode();
        report.assert_none_failed();
        let r1 = report.packets.last().unwrap();
        assert_eq!(r1["name"], "R1");
        assert_eq!(r1["checks"][0]["reason"], "the capture lacks a fragment of the packet");
    }
}

#[test]
fn other_traffic_is_skipped() {
    let ip = || PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64);
    let mut others = vec![Vec::new(); 4];
    ip().udp(5353, 53).write(&mut others[0], &[7; 40]).unwrap();
    // IKE has the same marker as HIP.
    ip().udp(4500, 4500).write(&mut others[1], &[[0; 4], [9; 4], [9; 4], [9; 4]].concat()).unwrap();
    ip().udp(10500, 10500).write(&mut others[2], &[0xff]).unwrap();
    ip().tcp(10500, 10500, 1, 1).write(&mut others[3], &[0; 60]).unwrap();
    others.extend([vec![0xff; 60], vec![1, 2, 3]]);
    let sample = Sample::vector(REKEY);
    let mixed = sample.edited(|frames| _ = frames.splice(2..2, others));
    assert_eq!(assert_same(&sample, mixed.capture).summary["skipped"], 6);
}

#[test]
fn another_port_is_found_by_its_hip_packets_or_named() {
    let sample = Sample::vector(REKEY);
    let moved = sample.edited(|frames| frames.iter_mut().for_each(|frame| frame[34..38].fill(7)));
    assert_same(&sample, moved.capture.clone());

    let esp_alone = moved.edited(|frames| *frames = frames[4..6].to_vec());
    assert!(esp_alone.run(&[]).success().contains("give --port"));
    let named = crate::Report::from(esp_alone.run(&["--json", "--port", "1799"]));
    assert_eq!(named.summary["esp"], 2);
}

#[test]
fn what_the_snap_length_cut_is_unchecked() {
    let sample = Sample::vector(REKEY);
    for snap in [20, 44, 50, 60, 96, 200] {
        let report = sample
            .with_capture(classic(ORDERS[0], false, ETHERNET, snap, &sample.frames()))
            .decode();
        report.assert_none_failed();
        if snap == 200 {
            assert_eq!(
                report.checks("unchecked")[0],
                "2 structure: the capture's snap length cut the packet short"
            );
            assert_eq!(report.parameters("PUZZLE").len(), 1);
        }
    }
}

#[test]
fn a_cut_off_file_gives_its_whole_frames_and_says_so() {
    let sample = Sample::vector(REKEY);
    let frames = sample.frames();
    let writers: [Writer; 2] = [|frames| pcap::write(frames), |frames| section(ORDERS[0], frames)];
    for write in writers {
        for (whole, more) in [(0, 1), (3, 15), (3, 50), (6, 4), (6, 0)] {
            let cut = sample
                .with_capture(write(&frames)[..write(&frames[..whole]).len() + more].to_vec());
            let report = cut.decode();
            assert_eq!(report.summary["passed"], whole);
            assert_eq!(report.summary["cut_off"], more > 0);
            assert_eq!(
                cut.run(&[]).success().contains(&format!("cut off after frame {whole}")),
                more > 0
            );
        }
        assert_eq!(
            sample.with_capture(write(&frames)[..10].to_vec()).decode().summary["cut_off"],
            true
        );
    }
}

#[test]
fn a_damaged_file_gives_its_start_and_fails() {
    let sample = Sample::vector(REKEY);
    let start = pcap::write(&sample.frames()[..6]);
    let pcapng = section(ORDERS[0], &sample.frames()[..6]);
    for capture in
        [[&start[..], &vec![0x7f; 2 << 20]].concat(), [&pcapng[..], &[1; 2], &[0; 30]].concat()]
    {
        let damaged = sample.with_capture(capture);
        assert_eq!(damaged.decode().summary["passed"], 6);
        damaged.run(&[]).fails_with("cannot be read after frame 6");
    }
    for (bytes, cause) in [
        (&b""[..], "it is empty"),
        (b"hello", "neither pcap nor pcapng"),
        (b"\x1f\x8b\x08\0", "compressed"),
    ] {
        sample.with_capture(bytes.to_vec()).run(&[]).fails_with(cause);
    }
}
