//! A durable log that a peer appends to in one round trip.
//!
//! A [`LogServer`] holds the file and admits one [`LogWriter`] at a time. The writer puts records
//! behind the tail, persists and verifies them, and then moves the tail, all in one
//! [chain](crate::Operation::chain). The server's program takes no part in that. After any crash, a
//! [`LogReader`] finds every record that was acknowledged, and none that is torn.
//!
//! ```
//! use std::time::Duration;
//!
//! use huygens::Domain;
//! use huygens::log::{LogReader, LogServer, LogWriter};
//!
//! # let directory = tempfile::tempdir().unwrap();
//! # let path = directory.path().join("orders.log");
//! let domain = Domain::open()?;
//! let mut server = LogServer::open_or_create(&domain, &path, 1 << 20)?;
//! let address = server.address();
//! let admitting = std::thread::spawn(move || {
//!     server.admit(Duration::from_secs(60)).map(|_| server)
//! });
//!
//! let mut writer = LogWriter::connect(&domain, &address)?;
//! assert_eq!(writer.append(b"one")?, 1);
//! writer.push(b"two")?;
//! writer.push(b"three")?;
//! assert_eq!(writer.commit()?, 2..4);
//!
//! let last = LogReader::open(&path)?.last().unwrap()?;
//! assert_eq!((last.number, &*last.bytes), (3, &b"three"[..]));
//! # admitting.join().unwrap()?;
//! # Ok::<(), huygens::Error>(())
//! ```

mod door;
mod format;
mod reader;
mod server;
mod writer;

pub use door::LogAddress;
pub use reader::{LogReader, LogSummary, Record};
pub use server::LogServer;
pub use writer::{Batch, LogWriter};
