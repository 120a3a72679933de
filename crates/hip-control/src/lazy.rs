//! Long lists in answers.

use std::cell::RefCell;

use serde::{Serialize, Serializer};

/// Its items are made one by one as they are written, once. A list of them would be the peak of a daemon's memory.
pub struct Lazy<'a, T>(RefCell<Box<dyn Iterator<Item = T> + 'a>>);

impl<'a, T> Lazy<'a, T> {
    pub fn new(items: impl Iterator<Item = T> + 'a) -> Self {
        Self(RefCell::new(Box::new(items)))
    }
}

impl<T> Iterator for Lazy<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.get_mut().next()
    }
}

impl<T: Serialize> Serialize for Lazy<'_, T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(&mut *self.0.borrow_mut())
    }
}
