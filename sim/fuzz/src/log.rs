//! The durable log's file.

use huygens::log::{LogReader, Record};

use crate::script::Script;

const SAMPLE: &[u8] = include_bytes!("log-v1.log");
const HEADER_BYTES: usize = 4096;

/// Reads a log that is damaged, and must then give no record but its own. Or reads one whose
/// checksums are right, and whose lengths, epochs and tail are anything.
pub fn log(data: &[u8]) {
    let (mut file, mut script) = (SAMPLE.to_vec(), Script(data));
    if script.below(2) == 0 {
        while !script.is_over() {
            script.damage(&mut file);
        }
        let (original, read) = (records(SAMPLE.to_vec()), records(file));
        assert!(!original.is_empty() && original.starts_with(&read));
    } else {
        forge(&mut file, &mut script);
        let _ = LogReader::from_bytes(file).and_then(|mut reader| reader.check());
    }
}

fn records(file: Vec<u8>) -> Vec<Record> {
    LogReader::from_bytes(file).into_iter().flatten().map_while(Result::ok).collect()
}

fn forge(file: &mut [u8], script: &mut Script<'_>) {
    let (mut records, mut tail) = (Vec::new(), [0_u64; 3]);
    while !script.is_over() {
        let mut bytes = script.bytes().to_vec();
        let mut fields = [bytes.len() as u64, 1];
        script.damage_words(&mut fields);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let ([length, epoch], number) = (fields, tail[1].wrapping_add(1));
        let record = [&(length as u32).to_le_bytes()[..], &epoch.to_le_bytes(), &bytes].concat();
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&number.to_le_bytes()), &record);
        records.extend(checksum.to_le_bytes().into_iter().chain(record));
        tail = [records.len() as u64, number, epoch];
        script.damage_words(&mut tail[..1]);
    }
    let checksum = crc32c::crc32c(tail.map(u64::to_le_bytes).as_flattened());
    let stored = (u64::from(checksum) << 40 | tail[0]).to_le_bytes().into_iter().chain(records);
    file[HEADER_BYTES - 8..].iter_mut().zip(stored).for_each(|(place, byte)| *place = byte);
}
