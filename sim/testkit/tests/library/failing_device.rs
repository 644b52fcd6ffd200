//! A NIC that stops taking target commands.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use huygens::{Access, Chip, Domain, ErrorKind, NodeId, Translation};
use huygens_bus::Bar;
use huygens_cassini::CommandQueueId;
use huygens_cassini::bar::{BarOffset, Window};
use huygens_sim_attach::VirtualFabric;

use crate::{EVERY_RIGHT, contents};

#[derive(Debug)]
struct DeafBar {
    inner: Arc<dyn Bar>,
    is_deaf: AtomicBool,
}

impl Bar for DeafBar {
    fn read(&self, offset: BarOffset) -> u64 {
        self.inner.read(offset)
    }

    fn write(&self, offset: BarOffset, value: u64) {
        let is_target_doorbell =
            matches!(offset.window(), Window::Launch(CommandQueueId::Target(_), _));
        if !(is_target_doorbell && self.is_deaf.load(Relaxed)) {
            self.inner.write(offset, value);
        }
    }
}

#[test]
fn a_key_that_could_not_be_revoked_never_reaches_a_later_region() {
    for translation in [Translation::PageTables, Translation::PassThrough, Translation::OnDemand] {
        let (fabric, settings) =
            (VirtualFabric::new(1), Domain::builder().translation(translation));
        let [near, mut far] =
            [1, 2].map(|node| fabric.attach(Chip::Cassini1, NodeId::wrapping(node)).unwrap());
        let bar = Arc::new(DeafBar { inner: far.bar, is_deaf: AtomicBool::new(false) });
        far.bar = bar.clone();
        let (initiator, target) = (settings.open_on(near).unwrap(), settings.open_on(far).unwrap());
        let region = target.allocate(8, EVERY_RIGHT).unwrap();
        let remote = initiator.connect(&region.descriptor()).unwrap();

        bar.is_deaf.store(true, Relaxed);
        assert_eq!(region.close().unwrap_err().kind(), ErrorKind::Device);
        let private = target.allocate(8, Access::NONE).unwrap();
        initiator.endpoint().unwrap().atomic_write(1, remote.at(0)).unwrap_err();
        assert_eq!(contents(&private), [0; 8]);
    }
}
