//! Reading choices from a fuzzer's bytes. Past their end, all is zero.

pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(crate) fn word(&mut self) -> u16 {
        u16::from_be_bytes([self.byte(), self.byte()])
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Any of up to eight choices, in their order.
    pub(crate) fn subset<T: Copy>(&mut self, choices: &[T]) -> Vec<T> {
        let mask = self.byte();
        (0..choices.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| choices[bit]).collect()
    }

    /// At most `len` bytes.
    pub(crate) fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap()
    }

    /// Bytes that follow their length.
    pub(crate) fn chunk(&mut self) -> &'a [u8] {
        let len = self.word();
        self.take(len.into())
    }
}
