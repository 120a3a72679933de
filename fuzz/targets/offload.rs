//! Frames from the TUN device are cut, and a peer's payloads are joined.
#![no_main]

/// hipd has no library, so its modules are compiled here in the same shape.
#[allow(dead_code, unused_imports)]
#[path = "../../crates/hipd/src/dataplane"]
mod dataplane {
    mod counters;
    mod offload;

    use std::io::{self, IoSlice};

    use hip_wire::Hit;

    use self::counters::Drops;
    use self::offload::{Carried, Coalescer, Device, Inner, Merging, Segments};

    struct Cutter(Merging, usize);

    impl Device for Cutter {
        fn merging(&mut self) -> &mut Merging {
            &mut self.0
        }

        fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<()> {
            self.1 += cut(&parts.iter().flat_map(|part| part.iter().copied()).collect::<Vec<_>>())
                .unwrap();
            Ok(())
        }
    }

    pub(crate) fn cut(frame: &[u8]) -> Option<usize> {
        let (virtio_header, packet) = frame.split_first_chunk()?;
        let segments = Segments::new(virtio_header, packet)?;
        Some(segments.iter().map(|segment| segment.write(&mut vec![0; segment.len()])).count())
    }

    pub(crate) fn cut_carried(frame: &[u8]) -> Option<()> {
        let (virtio_header, packet) = frame.split_first_chunk()?;
        let carried = Carried::parse(packet)?;
        carried.joinable_protocol(packet);
        carried.take_ecn(&mut packet.to_vec(), frame[0]);
        let segments = Segments::of_carried(virtio_header, packet, &carried)?;
        segments.iter().for_each(|segment| segment.write(&mut vec![0; segment.len()]));
        Some(())
    }

    pub(crate) fn join_and_cut(payloads: &[(bool, &[u8])]) -> usize {
        let buffer: Vec<u8> =
            payloads.iter().flat_map(|(_, payload)| payload.iter().copied()).collect();
        let (mut device, mut drops) =
            (Cutter(Merging { tcp: true, udp: true }, 0), Drops::default());
        let (mut coalescer, mut start) = (Coalescer::default(), 0);
        for &(is_tcp, payload) in payloads {
            let (next_header, payload) =
                (if is_tcp { 6 } else { 17 }, start..start + payload.len());
            start = payload.end;
            let inner = Inner {
                source: Hit::NULL,
                destination: Hit::NULL,
                next_header,
                traffic_class: 0,
                payload,
                carried_len: 0,
            };
            coalescer.push(inner, &buffer, &mut device, &mut drops);
        }
        coalescer.flush(&buffer, &mut device, &mut drops);
        device.1
    }
}

libfuzzer_sys::fuzz_target!(|input: (&[u8], Vec<(bool, &[u8])>)| {
    dataplane::cut(input.0);
    dataplane::cut_carried(input.0);
    assert_eq!(dataplane::join_and_cut(&input.1), input.1.len());
});
