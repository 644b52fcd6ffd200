//! Bytes from hex, as people paste it and tools print it.

use crate::input::{BadInput, bad_input};

/// More than the largest ring. A dump's `*` can stand for any number.
const MAX_BYTES: usize = 64 << 20;

/// Bytes in memory order, from bare hex or from a dump that has addresses.
pub(super) fn bytes(text: &str) -> Result<Vec<u8>, BadInput> {
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    let is_dump = lines.clone().next().is_some_and(|(_, line)| starts_a_dump(line));
    let mut dump = Dump::default();
    for (number, line) in lines {
        let read = if is_dump { dump.read_line(line) } else { read_groups(line, &mut dump.bytes) };
        read.map_err(|problem| bad_input!("line {number}: {problem}"))?;
    }
    if dump.is_repeating {
        return Err(bad_input!("the dump ends at a \"*\"; print it in full, as with -v"));
    }
    Ok(dump.bytes)
}

/// Whether it begins with an address: one with a colon, as from `xxd` and gdb, or one before single
/// bytes, as from `hexdump -C` and `od -A x -t x1`.
fn starts_a_dump(line: &str) -> bool {
    let Some((first, rest)) = line.split_once(char::is_whitespace) else { return false };
    let is_labelled = first.ends_with(':') || rest.starts_with('<');
    let has_single_bytes = rest.split_whitespace().take(4).filter(|it| it.len() == 2).count() == 4;
    let is_offset = line.ends_with(['|', '<']) || first.bytes().all(|digit| digit == b'0');
    first.len() >= 6 && address(first).is_some() && (is_labelled || has_single_bytes && is_offset)
}

fn address(word: &str) -> Option<u64> {
    u64::from_str_radix(without_prefix(word.trim_end_matches(':')).0, 16).ok()
}

fn without_prefix(group: &str) -> (&str, bool) {
    let digits = group.strip_prefix("0x").or_else(|| group.strip_prefix("0X"));
    (digits.unwrap_or(group), digits.is_some())
}

#[derive(Default)]
struct Dump {
    bytes: Vec<u8>,
    start: Option<u64>,
    last_line: Vec<u8>,
    /// A `*` has said that the last line goes on up to the next address.
    is_repeating: bool,
}

impl Dump {
    fn read_line(&mut self, line: &str) -> Result<(), String> {
        if line == "*" {
            self.is_repeating = true;
            return Ok(());
        }
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let offset = address(first).and_then(|at| at.checked_sub(*self.start.get_or_insert(at)));
        let offset = offset.and_then(|offset| usize::try_from(offset).ok());
        if std::mem::take(&mut self.is_repeating) {
            let end = offset.filter(|&end| end <= MAX_BYTES).unwrap_or(0);
            self.bytes
                .extend(self.last_line.iter().cycle().take(end.saturating_sub(self.bytes.len())));
        }
        if offset != Some(self.bytes.len()) {
            return Err(format!(
                "{:?} is not the address, in hex, that follows the line before; give a whole dump, or only its bytes",
                shortened(first)
            ));
        }
        let rest =
            rest.strip_prefix('<').and_then(|it| it.split_once(">:")).map_or(rest, |it| it.1);
        self.last_line.clear();
        if without_prefix(first).1 {
            // gdb prints numbers, so their low bytes come last.
            for number in rest.split_whitespace() {
                let start = self.last_line.len();
                read_groups(number, &mut self.last_line)?;
                self.last_line[start..].reverse();
            }
        } else {
            // What follows is the same bytes as text.
            let text_start =
                if first.ends_with(':') { rest.find("  ") } else { rest.find(['|', '>']) };
            read_groups(&rest[..text_start.unwrap_or(rest.len())], &mut self.last_line)?;
        }
        self.bytes.extend(&self.last_line);
        Ok(())
    }
}

/// Groups of digits may have `0x` or `\x` in front, and white space or punctuation between.
fn read_groups(line: &str, bytes: &mut Vec<u8>) -> Result<(), String> {
    let is_separator = |c: char| c.is_whitespace() || ",;:[]{}\"'\u{feff}".contains(c);
    for group in line.split(is_separator).flat_map(|group| group.split("\\x")) {
        let decoded = match without_prefix(group) {
            // As `%#x` prints a small byte.
            (digit, true) if digit.len() == 1 => hex::decode(format!("0{digit}")),
            (digits, _) => hex::decode(digits),
        };
        bytes.extend(decoded.map_err(|_| {
            let shown = shortened(group);
            match without_prefix(group).0.chars().find(|c| !c.is_ascii_hexdigit()) {
                Some(c) => format!("{c:?} in {shown:?} is not a hex digit; give only the bytes"),
                None => format!(
                    "{shown:?} has an odd number of digits; give two for each byte, as `xxd` and `hexdump -C` do"
                ),
            }
        })?);
    }
    Ok(())
}

fn shortened(text: &str) -> String {
    text.chars().take(24).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_hex_may_have_any_separators() {
        for text in [
            "c702ab",
            "C7 02 AB",
            "0xc7, 0x02,\r\n0XAB",
            "\u{feff}c7:02:ab\n",
            "{0xc7, 0x2, 0xab};",
            r#""\xc7\x02\xab""#,
        ] {
            assert_eq!(bytes(text).unwrap(), [0xc7, 0x02, 0xab], "{text}");
        }
        assert!(bytes("c7\n0").unwrap_err().0.contains("line 2"));
        assert!(bytes("c7zz").unwrap_err().0.contains("'z'"));
    }

    #[test]
    fn a_dumps_addresses_and_text_are_not_bytes() {
        for text in [
            "00000000: c702 6162  ..ab\n00000004: c702 6162  ..ab\n00000008: 7c20       | \n",
            "00000000  c7 02  61 62  |..ab|\n*\n00000008  7c 20         || |\n0000000a\n",
            "000000 c7 02 61 62\n*\n000008 7c 20\n00000a\n",
            "0x7f00 <ring>:\t0x626102c7\t0x626102c7\n0x7f08 <ring+8>:\t0x7c\t0x20",
        ] {
            assert_eq!(bytes(text).unwrap(), b"\xc7\x02ab\xc7\x02ab| ", "{text}");
        }
    }

    #[test]
    fn a_dump_with_a_hole_is_refused() {
        for ending in ["00000008: c702", "*", "*\nffffffffffff: c702", "c702"] {
            assert!(bytes(&format!("00000000: c702\n{ending}")).is_err(), "{ending}");
        }
    }
}
