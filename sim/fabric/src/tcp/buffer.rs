//! Bytes on their way to or from a socket.

/// A queue of bytes that is always one slice.
#[derive(Debug, Default)]
pub(super) struct Buffer {
    storage: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.storage[self.start..self.end]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..self.end]
    }

    /// Room for `length` more bytes, which count once they are [committed](Self::commit).
    pub(super) fn room(&mut self, length: usize) -> &mut [u8] {
        if self.storage.len() < self.end + length {
            self.storage.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            // Twice what is needed, so that the bytes are not moved again soon.
            self.storage.resize(self.storage.len().max(2 * (self.end + length)), 0);
        }
        &mut self.storage[self.end..self.end + length]
    }

    pub(super) fn commit(&mut self, length: usize) {
        self.end += length;
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.commit(bytes.len());
    }

    pub(super) fn consume(&mut self, length: usize) {
        self.start += length;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Takes `N` bytes off the front, if that many are there.
    pub(super) fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = *self.bytes().first_chunk()?;
        self.consume(N);
        Some(bytes)
    }

    /// Gives its memory back, if it holds nothing.
    pub(super) fn release(&mut self) {
        if self.end == 0 {
            self.storage = Vec::new();
        }
    }
}
