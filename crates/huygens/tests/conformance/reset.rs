//! Closing the device and opening it again.

use huygens::{ErrorKind, Operation, Translation};
use libtest_mimic::Failed;

use crate::rig::{Direction, Rig, assert_holds, pattern};

pub(crate) fn reopening_resets_the_device(rig: &Rig, mode: Translation) -> Result<(), Failed> {
    let bytes = pattern(100_000, 4);
    let old_descriptor = {
        let pair = rig.pair(mode, Direction::ToItself)?;
        let ((window, remote), source) = (pair.window(bytes.len()), pair.buffer(&bytes));
        let mut endpoint = pair.endpoint();
        endpoint.put(&source, remote.at(0))?;
        assert_ne!(&pair.target.telemetry()?, rig.first_counters());
        // It is closed with this one under way.
        endpoint.post(Operation::put(&source, remote.at(0)))?;
        rig.let_go_of_device();
        window.descriptor()
    };

    let pair = rig.pair(mode, Direction::ToItself)?;
    if !rig.is_hosted() {
        assert_eq!(&pair.target.telemetry()?, rig.first_counters(), "counts outlasted the reset");
    }

    let ((window, remote), source) = (pair.window(bytes.len()), pair.buffer(&bytes));
    let mut endpoint = pair.endpoint();
    let old = pair.initiator.connect(&old_descriptor.with_address(pair.target.address()))?;
    assert_eq!(endpoint.put(&source, old.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    assert_holds(&window, &vec![0; bytes.len()]);
    endpoint.put(&source, remote.at(0))?;
    assert_holds(&window, &bytes);
    Ok(())
}
