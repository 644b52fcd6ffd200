//! What is different under `cxi:N`, where the NIC is another driver's and has other users.

use std::collections::BTreeSet;
use std::path::PathBuf;

use huygens::{
    Access, Domain, ErrorKind, Incoming, MessengerOptions, Outgoing, Port, Selector, Translation,
};
use libtest_mimic::Trial;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::rig::{PATIENCE, Pair, assert_holds, pattern};

pub(crate) const DEVICE: &str = "cxi:0";

/// Our stand-in for HPE's library, which cargo builds beside this program.
pub(crate) fn drop_in() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libhuygens_libcxi.so")
}

/// They count on having the drop-in's NIC to themselves, so they come before all others.
pub(crate) fn trials() -> Vec<Trial> {
    macro_rules! trials {
        ($($test:ident),*) => {
            vec![$(Trial::test(concat!("cxi::", stringify!($test)), || {
                $test();
                Ok(())
            })),*]
        };
    }
    trials![
        domains_get_process_ids_of_their_own_until_none_is_left,
        a_port_whose_process_id_is_taken_is_refused_and_its_owner_unharmed,
        what_the_driver_will_not_do_is_an_error_at_open,
        a_child_can_neither_use_nor_destroy_what_it_inherits
    ]
}

fn open() -> Result<Domain, huygens::Error> {
    Domain::builder().device(DEVICE).open()
}

fn domains_get_process_ids_of_their_own_until_none_is_left() {
    let mut domains: Vec<_> = (0..127).map(|_| open().unwrap()).collect();
    let nodes: BTreeSet<_> = domains.iter().map(|it| it.address().node()).collect();
    let places: BTreeSet<_> = domains.iter().map(|it| it.address().to_string()).collect();
    assert_eq!((nodes.len(), places.len()), (1, 127));
    let error = open().unwrap_err();
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("process ids"));

    let elsewhere = Domain::builder().device(DEVICE).virtual_network(10).open();
    assert!(elsewhere.is_ok(), "each virtual network has its own: {elsewhere:?}");
    let freed = domains.remove(50).address().to_string();
    assert_eq!(open().unwrap().address().to_string(), freed);
}

fn a_port_whose_process_id_is_taken_is_refused_and_its_owner_unharmed() {
    let (first, second) = (open().unwrap(), open().unwrap());
    let on_port = |port| first.messenger_with(&MessengerOptions::default().port(Port::new(port)));
    let (sender, receiver) = (on_port(254).unwrap(), second.messenger().unwrap());
    let error = on_port(255).unwrap_err();
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("lower port"));
    assert!(on_port(254).unwrap_err().to_string().contains("on port 254 already"));

    let sink = second.allocate(3, Access::NONE).unwrap();
    let peer = sender.connect_to(&second.address(), Port::new(0)).unwrap();
    sender.send(Outgoing::inject(&[1, 2, 3], peer), PATIENCE).unwrap();
    let envelope = receiver.receive(Incoming::new(&sink, Selector::plain()), PATIENCE).unwrap();
    assert_eq!(envelope.source, second.peer(&first.address(), Port::new(254)).unwrap());
    assert_holds(&sink, &[1, 2, 3]);
}

fn what_the_driver_will_not_do_is_an_error_at_open() {
    let builder = || Domain::builder().device(DEVICE);
    for (builder, advice) in [
        (builder().translation(Translation::PassThrough), "no pass-through"),
        (builder().translation(Translation::Ats), "does not offer this translation"),
        (builder().virtual_network(77), "service 1 refused virtual network 77"),
        (builder().device("cxi:9"), "has no cxi9"),
    ] {
        let message = builder.open().unwrap_err().to_string();
        assert!(message.contains(advice), "{message}");
    }
}

#[expect(unsafe_code, reason = "forks")]
fn a_child_can_neither_use_nor_destroy_what_it_inherits() {
    let pair = Pair { initiator: open().unwrap(), target: open().unwrap() };
    let ((window, remote), source) = (pair.window(5000), pair.buffer(&pattern(5000, 1)));
    let (mut endpoint, counter) = (pair.endpoint(), pair.initiator.counter().unwrap());
    // SAFETY: the child only uses and drops the library's objects, which are made for that.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let errors = [endpoint.put(&source, remote.at(0)).err(), pair.target.counter().err()];
        let is_refused =
            errors.iter().all(|it| it.as_ref().is_some_and(|it| it.kind() == ErrorKind::Forked));
        drop((endpoint, counter, source, window, pair));
        // SAFETY: it only ends the process.
        unsafe { nix::libc::_exit(i32::from(!is_refused)) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    endpoint.put(&source, remote.at(0)).unwrap();
    assert_holds(&window, &pattern(5000, 1));
}
