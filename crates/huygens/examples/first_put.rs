//! A first put, between two simulated NICs in one process.

use huygens::{Access, Domain};

fn main() -> Result<(), huygens::Error> {
    // The target opens a NIC and lets peers write to some memory.
    let target = Domain::open()?;
    let inbox = target.allocate(4096, Access::REMOTE_WRITE)?;
    let descriptor = inbox.descriptor().to_string(); // Send this to the peer, by any means.

    // The initiator, usually another process, puts its own memory there.
    let initiator = Domain::open()?;
    let remote = initiator.connect(&descriptor.parse()?)?;
    let message = initiator.register(b"hello".to_vec(), Access::NONE)?;
    initiator.endpoint()?.put(&message, remote.at(0))?;

    let mut arrived = [0; 5];
    inbox.read(0, &mut arrived)?;
    assert_eq!(&arrived, b"hello");
    Ok(())
}
