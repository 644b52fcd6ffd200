//! Single values. Letter case and surrounding white space never matter.

#![expect(clippy::missing_errors_doc, reason = "each function fails on any other text")]

use std::time::Duration;

const SWITCHES: [(&str, bool); 8] = [
    ("true", true),
    ("false", false),
    ("yes", true),
    ("no", false),
    ("on", true),
    ("off", false),
    ("1", true),
    ("0", false),
];

/// Text that is not a value of the kind wanted. The message says what would be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct BadValue {
    text: String,
    expected: String,
}

impl BadValue {
    /// Reads as "`text` is not `expected`".
    pub fn new(text: &str, expected: impl Into<String>) -> Self {
        Self { text: text.into(), expected: expected.into() }
    }
}

/// A size or a count, such as `4096`, `0x1000`, `4k` or `1 MiB`. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<usize, BadValue> {
    let lowercase = text.trim().to_ascii_lowercase();
    let (radix, rest) = lowercase.strip_prefix("0x").map_or((10, &*lowercase), |hex| (16, hex));
    let (digits, unit) = split_number(rest, |c| c.is_digit(radix));
    let shift = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    shift
        .and_then(|shift| usize::from_str_radix(&digits, radix).ok()?.checked_mul(1 << shift))
        .ok_or_else(|| BadValue::new(text, "a size; write a whole number such as 4096, 4k or 1MiB"))
}

/// A [`size`], or else `-1` or `unlimited`, which give `usize::MAX`.
pub fn limit(text: &str) -> Result<usize, BadValue> {
    if ["-1", "unlimited"].iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
        return Ok(usize::MAX);
    }
    size(text).map_err(|_| {
        BadValue::new(text, "a limit; write a whole number such as 4096 or 4G, or -1 for none")
    })
}

/// A time such as `250ms`, `1.5 s` or `2min`. A number alone is seconds.
pub fn duration(text: &str) -> Result<Duration, BadValue> {
    let lowercase = text.trim().to_lowercase();
    let (digits, unit) = split_number(&lowercase, |c| c.is_ascii_digit() || c == '.');
    let seconds_each = match unit {
        "ns" => Some(1e-9),
        "us" | "µs" | "μs" => Some(1e-6),
        "ms" => Some(1e-3),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hour" | "hours" => Some(3600.0),
        _ => None,
    };
    seconds_each
        .and_then(|each| Duration::try_from_secs_f64(digits.parse::<f64>().ok()? * each).ok())
        .ok_or_else(|| BadValue::new(text, "a time; write one such as 500ms, 30s or 5min"))
}

/// `true`, `yes`, `on` or `1`, or one of their opposites.
pub fn switch(text: &str) -> Result<bool, BadValue> {
    choice(text, &SWITCHES)
}

/// The value that goes with one of the names in `choices`.
pub fn choice<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, BadValue> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        BadValue::new(text, format!("a choice here; {}", suggest(text, &names)))
    })
}

/// Names the one of `names` that is most like `text`, and then all of them.
pub(crate) fn suggest(text: &str, names: &[&str]) -> String {
    let text = text.trim().to_lowercase();
    let likeness = |name: &str| strsim::sorensen_dice(name, &text) + strsim::jaro(name, &text);
    let nearest = names.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    format!("the nearest is {}, of {}", nearest.unwrap_or(&"none"), names.join(", "))
}

/// The digits at the start, without any `_` between them, and the unit that follows.
fn split_number(text: &str, is_digit: impl Fn(char) -> bool) -> (String, &str) {
    let unit = text.trim_start_matches(|c| is_digit(c) || c == '_');
    (text[..text.len() - unit.len()].replace('_', ""), unit.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_hex_and_units_in_any_case() {
        for (text, bytes) in [
            ("0", 0),
            ("4096", 4096),
            ("010", 10),
            ("524_288", 524_288),
            ("4k", 4096),
            ("1MiB", 1 << 20),
            (" 2 GB ", 2 << 30),
            ("4G", 4 << 30),
            ("0X1b", 27),
            ("0x10 m", 16 << 20),
        ] {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "k", "-1", "1.5M", "4x", "0x", "1 2", "1,024", "17179869184g"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_minus_one_lifts_a_limit() {
        assert_eq!([" -1", "Unlimited"].map(limit), [Ok(usize::MAX), Ok(usize::MAX)]);
        assert_eq!(limit("512K"), Ok(524_288));
        assert!(limit("-2").is_err() && limit("abc").is_err());
    }

    #[test]
    fn times_take_units_and_fractions() {
        for (text, milliseconds) in
            [("30", 30_000), ("250MS", 250), ("1.5 s", 1500), ("2min", 120_000), ("1h", 3_600_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)));
        }
        for text in ["", "s", "-1s", "1..2s", "1e3", "5 weeks", "999999999999999999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_wrong_choice_names_the_nearest() {
        assert_eq!([" ON", "No"].map(switch), [Ok(true), Ok(false)]);
        assert!(switch("flase").unwrap_err().to_string().contains("the nearest is false,"));
    }
}
