//! Reading text and numbers as people and tools write them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Something that the user gave is wrong.
#[derive(Debug)]
pub(crate) struct BadInput(pub(crate) String);

impl fmt::Display for BadInput {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

/// Makes a [`BadInput`] as `format!` makes a string.
macro_rules! bad_input {
    ($($message:tt)*) => {
        $crate::input::BadInput(format!($($message)*))
    };
}
pub(crate) use bad_input;

/// All the text of `source`, with plain line ends and no byte-order mark. `advice` is for when it
/// is not text.
pub(crate) fn text(
    source: impl Read,
    name: &str,
    max_bytes: u64,
    advice: &str,
) -> Result<String, BadInput> {
    let mut bytes = Vec::new();
    let read = source.take(max_bytes + 1).read_to_end(&mut bytes);
    if read.map_err(|error| bad_input!("cannot read {name}: {error}"))? as u64 > max_bytes {
        return Err(bad_input!("{name} has more than {max_bytes} bytes; give it in parts"));
    }
    let text =
        str::from_utf8(&bytes).map_err(|_| bad_input!("{name} is not UTF-8 text; {advice}"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// As [`text`], of the file at `path`.
pub(crate) fn file_text(path: &Path, max_bytes: u64, advice: &str) -> Result<String, BadInput> {
    let name = format!("{:?}", path.to_string_lossy());
    let file = File::open(path).map_err(|error| bad_input!("cannot open {name}: {error}"))?;
    text(file, &name, max_bytes, advice)
}

/// A decimal number of up to 64 bits, or a hexadecimal one of any length after `0x`, as words
/// with the lowest first.
pub(crate) fn number(text: &str) -> Result<Vec<u64>, BadInput> {
    let digits = text.trim().replace('_', "").to_ascii_lowercase();
    let words = match digits.strip_prefix("0x") {
        Some(hex) if !hex.is_empty() && hex.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            let word = |chunk| u64::from_str_radix(str::from_utf8(chunk).ok()?, 16).ok();
            hex.as_bytes().rchunks(16).map(word).collect()
        }
        _ => digits.parse().ok().map(|word| vec![word]),
    };
    words.ok_or_else(|| {
        bad_input!("{text:?} is not a number; write it in decimal, or in hex after 0x")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_may_be_wider_than_a_word() {
        assert_eq!(number("1_000").unwrap(), [1000]);
        assert_eq!(number("0XA_0000_0000_0000_000b").unwrap(), [0xb, 0xa]);
        for text in ["", "0x", "0x+1", "ff", "-1", "18446744073709551616", "0xé"] {
            assert!(number(text).is_err(), "{text}");
        }
    }
}
