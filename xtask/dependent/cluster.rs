//! A test in a crate that is outside the workspace. `check-sources` builds it.

use std::error::Error;

use huygens::Access;
use huygens_sim_testkit::Cluster;

#[test]
fn a_put_crosses_the_seeded_cluster() -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut cluster = Cluster::new(7);
    let (initiator, target) = (cluster.add_node()?, cluster.add_node()?);
    let inbox = target.allocate(5, Access::REMOTE_WRITE)?;
    let remote = initiator.connect(&inbox.descriptor())?;
    let message = initiator.register(b"hello".to_vec(), Access::NONE)?;
    initiator.endpoint()?.put(&message, remote.at(0))?;

    let mut arrived = [0; 5];
    inbox.read(0, &mut arrived)?;
    assert_eq!(&arrived, b"hello");
    Ok(())
}
