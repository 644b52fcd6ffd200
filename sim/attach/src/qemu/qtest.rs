//! QEMU's test channel, by which the NIC reaches the guest's chipset.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

#[derive(Debug)]
pub(super) struct Qtest(BufReader<UnixStream>);

impl Qtest {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub(super) fn read_u64(&mut self, address: u64) -> io::Result<u64> {
        let answer = self.ask(&format!("readq {address:#x}\n"))?;
        u64::from_str_radix(answer.trim_start_matches("0x"), 16).map_err(io::Error::other)
    }

    pub(super) fn write_u32(&mut self, address: u64, value: u32) -> io::Result<()> {
        self.ask(&format!("writel {address:#x} {value:#x}\n")).map(drop)
    }

    fn ask(&mut self, line: &str) -> io::Result<String> {
        self.0.get_mut().write_all(line.as_bytes())?;
        let mut answer = String::new();
        if self.0.read_line(&mut answer)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let value = answer.strip_prefix("OK").map(|value| value.trim().into());
        value.ok_or_else(|| io::Error::other(format!("qtest answered {answer:?} to {line:?}")))
    }
}
