//! Making metrics.

use crate::lazy::Lazy;
use crate::protocol::{Metric, Sample};

pub type Samples<'a> = Lazy<'a, Sample>;

pub fn sample<const N: usize>(labels: [(&'static str, &str); N], value: u64) -> Sample {
    Sample {
        labels: labels.into_iter().map(|(label, text)| (label.into(), text.into())).collect(),
        value,
    }
}

/// A name that ends in `_total` is a counter's.
pub fn metric<'a>(
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = Sample> + 'a,
) -> Metric<Samples<'a>> {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    Metric {
        name: name.into(),
        kind: kind.into(),
        help: help.into(),
        samples: Lazy::new(samples.into_iter()),
    }
}
