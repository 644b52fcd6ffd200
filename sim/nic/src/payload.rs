//! The bytes that a command carries itself.

use huygens_cassini::command::{InlinePayload, MAX_COMMAND_WORDS};

/// It has room for a whole command.
#[derive(Debug, Default)]
pub(crate) struct Payload {
    words: [[u8; 8]; MAX_COMMAND_WORDS],
    length: usize,
}

impl Payload {
    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[u8] {
        &self.words.as_flattened()[..self.length]
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, payload: &InlinePayload<'_>) {
        let (words, length) = payload.words();
        match words {
            [word] => self.words[0] = word.to_le_bytes(),
            _ => self.words.iter_mut().zip(words).for_each(|(to, word)| *to = word.to_le_bytes()),
        }
        self.length = length;
    }

    /// Adds the low `bytes` of an atomic's operand.
    #[inline(always)]
    pub(crate) fn push_operand(&mut self, operand: u128, bytes: usize) {
        let operand = operand.to_le_bytes();
        self.words.as_flattened_mut()[self.length..][..operand.len()].copy_from_slice(&operand);
        self.length += bytes;
    }
}
