//! Reading a fuzzer's bytes as choices. The kept inputs depend on what each method takes.

/// The bytes that are left. Past their end, every choice is the first.
pub(crate) struct Script<'data>(pub(crate) &'data [u8]);

impl<'data> Script<'data> {
    pub(crate) fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Up to 255 bytes, after their count.
    pub(crate) fn bytes(&mut self) -> &'data [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap()
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        let high = if bound > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % bound.max(1)
    }

    pub(crate) fn pick<'list, T>(&mut self, list: &'list [T]) -> &'list T {
        &list[self.below(list.len())]
    }

    /// A small number, a single bit, an extreme or any word.
    pub(crate) fn word(&mut self) -> u64 {
        let choice = self.byte();
        match choice >> 6 {
            0 => choice.into(),
            1 => 1 << (choice % 64),
            2 => u64::MAX >> (choice % 64),
            _ => (0..=choice % 8).fold(0, |word, _| word << 8 | u64::from(self.byte())),
        }
    }

    /// Changes up to three of `words`.
    pub(crate) fn damage_words(&mut self, words: &mut [u64]) {
        for _ in 0..self.below(4) {
            let (place, change) = (self.below(words.len()), self.word());
            words[place] ^= change;
        }
    }

    /// Changes `bytes` in up to three places, and sometimes their length.
    pub(crate) fn damage(&mut self, bytes: &mut Vec<u8>) {
        let choice = self.byte();
        match choice / 4 {
            62 => bytes.truncate(self.below(bytes.len())),
            63 => bytes.extend(self.bytes()),
            _ => {}
        }
        for _ in 0..choice % 4 {
            let (start, change) = (self.below(bytes.len()), self.word().to_le_bytes());
            bytes[start..].iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
        }
    }
}
