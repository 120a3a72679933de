//! Making metrics.

use std::cell::RefCell;

use serde::{Serialize, Serializer};

use crate::protocol::{Metric, Sample};

/// Made one by one as they are written, once. A list of them would be the peak of a router's memory.
pub struct Samples<'a>(RefCell<Box<dyn Iterator<Item = Sample> + 'a>>);

impl Iterator for Samples<'_> {
    type Item = Sample;

    fn next(&mut self) -> Option<Sample> {
        self.0.get_mut().next()
    }
}

impl Serialize for Samples<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(&mut *self.0.borrow_mut())
    }
}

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
        samples: Samples(RefCell::new(Box::new(samples.into_iter()))),
    }
}
