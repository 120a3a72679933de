//! The papers' own numbers, in the units of our figures.
//!
//! 2007: Khurri, Vorobyeva and Gurtov, "Performance of Host Identity Protocol on Lightweight Hardware".
//! 2009: Khurri, "Evaluating IP Security and Mobility on Lightweight Hardware".
//! 2010: Ponomarev, Khurri and Gurtov, "Elliptic Curve Cryptography (ECC) for Host Identity Protocol (HIP)".

use crate::figure::{Report, Series};

const TABLET: &str = "Nokia 770 (2007)";
const LAPTOP: &str = "laptop (2007)";
const PHONE: &str = "Nokia E51 (2009)";
const XEON: &str = "Xeon (2010)";
const N810: &str = "Nokia N810 (2010)";

/// A figure, a column, and its rows.
type Column = (&'static str, &'static str, &'static [(&'static str, f64)]);

#[rustfmt::skip]
const COLUMNS: &[Column] = &[
    ("stages", TABLET, &[("T2", 1200.0), ("whole", 1400.0)]),
    ("stages", LAPTOP, &[("T2", 140.0)]),
    ("hipv1", TABLET, &[("T2", 1200.0), ("whole", 1400.0)]),
    ("hipv1", LAPTOP, &[("T2", 140.0)]),
    ("puzzle", TABLET, &[("5", 1030.0), ("10", 1190.0), ("15", 1410.0), ("20", 12_200.0)]),
    ("puzzle", LAPTOP, &[("5", 140.0), ("10", 140.0), ("15", 180.0), ("20", 1200.0)]),
    ("groups", TABLET, &[("MODP-384", 130.0), ("MODP-768", 234.0), ("MODP-1536", 1000.0), ("MODP-3072", 5000.0), ("MODP-6144", 35_000.0)]),
    ("groups", LAPTOP, &[("MODP-3072", 660.0)]),
    ("sign", XEON, &[("RSA-1024", 0.571), ("RSA-2048", 3.447), ("ECDSA-160", 0.091), ("ECDSA-192", 0.134), ("ECDSA-224", 0.168), ("ECDSA-256", 0.224)]),
    ("sign", N810, &[("RSA-1024", 24.038), ("RSA-2048", 160.794), ("ECDSA-160", 2.569), ("ECDSA-192", 4.177), ("ECDSA-224", 5.509), ("ECDSA-256", 6.720)]),
    ("verify", XEON, &[("RSA-1024", 0.028), ("RSA-2048", 0.100), ("ECDSA-160", 0.355), ("ECDSA-192", 0.583), ("ECDSA-224", 0.769), ("ECDSA-256", 1.080)]),
    ("verify", N810, &[("RSA-1024", 1.373), ("RSA-2048", 5.008), ("ECDSA-160", 9.407), ("ECDSA-192", 18.710), ("ECDSA-224", 26.981), ("ECDSA-256", 33.322)]),
    ("agree", XEON, &[("MODP-768", 0.750), ("MODP-1536", 5.147), ("MODP-2048", 11.836), ("MODP-3072", 38.449), ("ECDH-160", 0.296), ("ECDH-192", 0.384), ("ECDH-224", 0.634), ("ECDH-256", 0.646)]),
    ("agree", N810, &[("MODP-768", 33.854), ("MODP-1536", 248.372), ("MODP-2048", 576.563), ("ECDH-160", 7.670), ("ECDH-192", 11.833), ("ECDH-224", 16.252)]),
    ("keygen", PHONE, &[
        ("RSA-512", 520.0), ("RSA-1024", 3700.0), ("RSA-2048", 27_100.0),
        ("DSA-512", 4900.0), ("DSA-1024", 25_400.0), ("DSA-2048", 232_100.0),
    ]),
    ("connections", XEON, &[
        ("RSA-1024 + MODP-1536", 145.0), ("RSA-1024 + ECDH-192", 425.0), ("ECDSA-160 + ECDH-192", 639.0),
        ("RSA-2048 + MODP-2048", 45.0), ("RSA-2048 + ECDH-224", 89.0), ("ECDSA-224 + ECDH-224", 374.0),
    ]),
    ("delay", N810, &[
        ("RSA-1024 + MODP-1536", 275.0), ("RSA-1024 + ECDH-192", 39.0), ("ECDSA-160 + ECDH-192", 33.0),
        ("RSA-2048 + MODP-2048", 747.0), ("RSA-2048 + ECDH-224", 187.0), ("ECDSA-224 + ECDH-224", 129.0),
    ]),
    ("mobility", TABLET, &[("first UPDATE", 20.0), ("all three", 287.0)]),
    ("mobility", LAPTOP, &[("all three", 100.0)]),
    ("weak-move", TABLET, &[("1 association", 287.0)]),
    ("handshake", TABLET, &[("weak to strong", 1400.0), ("weak to weak", 2600.0)]),
    ("round-trip", TABLET, &[("plain, 64 B", 2.223), ("plain, ESP's size", 2.358), ("HIP", 2.936)]),
    ("round-trip", LAPTOP, &[("plain, 64 B", 1.026), ("plain, ESP's size", 1.049), ("HIP", 1.177)]),
    ("shaped", TABLET, &[("plain", 4.86), ("HIP", 3.27)]),
    ("shaped", LAPTOP, &[("plain", 21.77), ("HIP", 21.16)]),
    ("router", "Avila (2009)", &[("firewall", 13.1), ("proxy", 4.4)]),
];

pub(crate) fn add_to(report: &mut Report) {
    for figure in &mut report.figures {
        for &(_, column, rows) in COLUMNS.iter().filter(|(id, ..)| *id == figure.id) {
            let series = |&(row, value): &(&str, f64)| Series {
                row: row.into(),
                column: column.into(),
                samples: vec![value],
                is_published: true,
                note: None,
            };
            figure.series.extend(rows.iter().map(series));
        }
    }
}
