//! The target: polls until the initiator is done, then checks what arrived.

use anyhow::{Result, ensure};

use super::libfabric::Endpoint;
use super::memory::{Memory, pattern};
use crate::measure::Measure;

pub(super) fn prepare(measure: Measure, memory: Memory) {
    if measure == Measure::ReadLat {
        memory.fill_payload();
    }
}

pub(super) fn serve(measure: Measure, endpoint: &Endpoint, memory: Memory) -> Result<()> {
    while memory.get(memory.control()) == 0 {
        endpoint.poll()?;
    }
    let batches = memory.get(memory.control());
    for word in memory.payload() {
        let expected = match (measure, word) {
            (Measure::AtomicLat, _) => batches * u64::from(measure.operations_per_batch()),
            (Measure::WriteLat | Measure::WriteRate | Measure::WriteBw, 0) => batches,
            _ => pattern(word),
        };
        let found = memory.get(word);
        ensure!(found == expected, "the target's word {word} is {found:#x}, not {expected:#x}");
    }
    Ok(())
}
