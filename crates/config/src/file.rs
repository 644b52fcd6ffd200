//! TOML files whose errors name the file and the line.

use std::fs;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::value::suggest;
use crate::{BadValue, Error};

/// More than anyone types, and an end to `/dev/zero`.
const MAX_BYTES: u64 = 1 << 20;
/// Curly quotes, and spaces of no width.
const LOOKALIKES: &str = "‘’“”„\u{200b}\u{feff}";

/// The text of a settings file.
#[derive(Debug)]
pub struct File {
    name: String,
    text: String,
}

/// The keys of a [`File`]. [`Take`](Self::take) each one that has a meaning, and then
/// [`finish`](Self::finish), which refuses the rest.
#[derive(Debug)]
#[must_use = "unknown keys go unnoticed until `finish`"]
pub struct Table<'file> {
    file: &'file File,
    entries: DeTable<'file>,
    known_keys: Vec<&'static str>,
}

impl File {
    /// Reads the file at `path`.
    ///
    /// # Errors
    /// If it cannot be read, is over 1 MiB, or is not UTF-8.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = format!("{:?}", path.to_string_lossy());
        let fail = |problem: String| Error { place: name.clone(), problem };
        let mut bytes = Vec::new();
        let length = fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| fail(format!("cannot read it: {cause}")))?;
        if length as u64 > MAX_BYTES {
            return Err(fail("it has more than 1 MiB, so it is no settings file".into()));
        }
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| fail("it is not UTF-8 text; save it as UTF-8".into()))?;
        Ok(Self::new(&name, text))
    }

    /// A file that errors call `name`. Its text may have a byte-order mark, and any line ends.
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text }
    }

    /// Its keys.
    ///
    /// # Errors
    /// If it is not TOML.
    pub fn table(&self) -> Result<Table<'_>, Error> {
        let entries = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let advice = match self.lookalike_near(offset) {
                Some(code) => {
                    format!("retype U+{code:04X}, which only looks like a space or a quote")
                }
                None => "write each setting once, as key = 4, key = true or key = \"30s\"".into(),
            };
            self.error_at(offset, format!("{}; {advice}", error.message()))
        })?;
        Ok(Table { file: self, entries: entries.into_inner(), known_keys: Vec::new() })
    }

    fn value<T>(
        &self,
        key: &str,
        value: &Spanned<DeValue<'_>>,
        read: impl FnOnce(&str) -> Result<T, BadValue>,
    ) -> Result<T, Error> {
        let text = match value.get_ref() {
            DeValue::String(text) => text,
            _ => self.text[value.span()].trim_start_matches('+'),
        };
        read(text).map_err(|problem| self.error_at(value.span().start, format!("{key}: {problem}")))
    }

    /// The code of what a web page or a word processor has left in the line, outside its comment.
    fn lookalike_near(&self, offset: usize) -> Option<u32> {
        let setting = self.text.lines().nth(self.lines_before(offset))?.split('#').next()?;
        let is_lookalike = |c: &char| !c.is_ascii() && c.is_whitespace() || LOOKALIKES.contains(*c);
        setting.chars().find(is_lookalike).map(u32::from)
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    fn error_at(&self, offset: usize, problem: String) -> Error {
        let line = 1 + self.lines_before(offset);
        Error { place: format!("{}, line {line}", self.name), problem }
    }
}

impl Table<'_> {
    /// The value of `key`, if the file has it. `read` gets its text, in quotes or not.
    ///
    /// # Errors
    /// If `read` refuses that.
    pub fn take<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&str) -> Result<T, BadValue>,
    ) -> Result<Option<T>, Error> {
        self.known_keys.push(key);
        let Some(value) = self.entries.remove(key) else { return Ok(None) };
        self.file.value(key, &value, read).map(Some)
    }

    /// Like [`Self::take`], for a key with any number of values. One alone needs no brackets.
    ///
    /// # Errors
    /// If `read` refuses one.
    pub fn take_list<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&str) -> Result<T, BadValue>,
    ) -> Result<Vec<T>, Error> {
        self.known_keys.push(key);
        let Some(value) = self.entries.remove(key) else { return Ok(Vec::new()) };
        let values = value.get_ref().as_array().map_or(std::slice::from_ref(&value), |list| list);
        values.iter().map(|value| self.file.value(key, value, &read)).collect()
    }

    /// Checks that every key was taken.
    ///
    /// # Errors
    /// On the first that was not.
    pub fn finish(self) -> Result<(), Error> {
        let first = self.entries.iter().min_by_key(|(key, _)| key.span().start);
        first.map_or(Ok(()), |(key, value)| {
            let name = key.get_ref();
            let problem = if value.get_ref().is_table() {
                format!(
                    "there is no section {name:?}; put its settings at the top, with no heading"
                )
            } else {
                format!("there is no setting {name:?}; {}", suggest(name, &self.known_keys))
            };
            Err(self.file.error_at(key.span().start, problem))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value;

    fn read(text: &str) -> Result<(Option<bool>, Option<usize>), String> {
        let file = File::new("a.toml", text);
        let settings = file.table().and_then(|mut table| {
            let is_enabled = table.take("enable_trim", value::switch)?;
            let size = table.take("max_size", value::limit)?;
            table.finish().map(|()| (is_enabled, size))
        });
        settings.map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for text in [
            "enable_trim = true\nmax_size = 4096\n",
            "\u{feff}# Ours.\r\nenable_trim = 'Yes'\r\n\r\nmax_size = \"4 KiB\" # a page",
            "max_size = 0x1000\renable_trim = 1\r",
            "\"enable_trim\"=\"ON\"\n\tmax_size = +4_096",
        ] {
            assert_eq!(read(text), Ok((Some(true), Some(4096))), "{text:?}");
        }
        assert_eq!(read(""), Ok((None, None)));
    }

    #[test]
    fn an_error_names_the_file_the_line_and_what_would_be_right() {
        for (line, advice) in [
            ("trim_enable = true", "no setting \"trim_enable\"; the nearest is enable_trim,"),
            ("MAX-SIZE = 1", "the nearest is max_size,"),
            ("enable_trim = \"ture\"", "the nearest is true,"),
            ("max_size = [1]", "max_size: \"[1]\" is not a limit"),
            ("max_size = 4G", "key = \"30s\""),
            ("max_size\u{a0}= 1", "U+00A0"),
            ("max_size = “4G”", "U+201C"),
            ("max_size = 4G # für uns", "key = \"30s\""),
            ("[heap]\nenable_trim = true", "no section \"heap\""),
        ] {
            let message = read(&format!("\u{feff}# One.\r\n\r\n{line}\r\n")).unwrap_err();
            assert!(message.starts_with("a.toml, line 3: "), "{message}");
            assert!(message.contains(advice), "{message}");
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(File::read(Path::new("/dev/zero")).unwrap_err().to_string().contains("1 MiB"));
    }
}
