//! A process that writes nonsense into its own NIC's cable.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use huygens::{Access, Atomic};

use super::{Fabric, entries};
use crate::child::{Child, eventually};

const BYTES: usize = 64 << 10;

pub(super) fn garbage_drops_its_link_and_harms_nothing_else(fabric: &Fabric) {
    // Both start before our NIC does, so that they inherit nothing of it.
    let [mut careless, mut bystander] = [(); 2].map(|()| start_peer(fabric));
    let domain = fabric.settings().open().unwrap();
    let region = domain.allocate(BYTES, Access::VOLATILE).unwrap();
    let descriptor = region.descriptor().to_string();
    assert_eq!(ask(&mut bystander, &descriptor), "0");
    let with_one_link = entries("/proc/self/fd");
    for round in 0..2 {
        assert_eq!(ask(&mut careless, &descriptor), (1 + 2 * round).to_string());
        assert!(entries("/proc/self/fd") > with_one_link);
        assert_eq!(ask(&mut careless, "scribble"), "1", "it has one link");
        eventually("the link is dropped", || entries("/proc/self/fd") == with_one_link);
        assert_eq!(ask(&mut bystander, &descriptor), (2 + 2 * round).to_string());
    }
    let mut bytes = vec![0; BYTES];
    region.read(0, &mut bytes).unwrap();
    assert!(bytes[0] == 5 && bytes[1..].iter().all(|&byte| byte == 0));
}

/// Given a descriptor, it adds one to that region's first word, and answers with the old value.
fn start_peer(fabric: &Fabric) -> Child {
    let settings = fabric.settings();
    Child::fork(|socket| {
        let domain = settings.open().unwrap();
        let mut endpoint = domain.endpoint().unwrap();
        for line in BufReader::new(socket.try_clone().unwrap()).lines() {
            let answer = match line.unwrap().parse() {
                Ok(descriptor) => {
                    let remote = domain.connect(&descriptor).unwrap();
                    endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap()
                }
                Err(_) => scribble_on_rings() + scribble_on_sockets(fabric.address),
            };
            writeln!(socket, "{answer}").unwrap();
        }
    })
}

fn ask(peer: &mut Child, question: &str) -> String {
    writeln!(peer.socket.get_mut(), "{question}").unwrap();
    peer.read_line().trim().into()
}

fn garbage(length: usize) -> Vec<u8> {
    (1..=length as u32).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
}

/// Fills every link's memory, and says how many there were. A bell is smaller.
fn scribble_on_rings() -> u64 {
    let memory = fs::File::options().write(true).open("/proc/self/mem").unwrap();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap();
    let mut links = 0;
    for line in mappings.lines().filter(|line| line.contains("/memfd:huygens")) {
        let mut bounds = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        if end - start > BYTES as u64 {
            // Our own NIC may unmap it as soon as it has seen the first of this.
            assert!(memory.write_at(&garbage((end - start) as usize), start).unwrap() > 0);
            links += 1;
        }
    }
    links
}

/// Writes to every socket that is connected to a NIC at `address`, and says how many there were.
fn scribble_on_sockets(address: Ipv4Addr) -> u64 {
    let names = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let numbers = names.map(|name| name.to_str().unwrap().parse().unwrap());
    // SAFETY: each was open just now, and is only duplicated, which fails if it has been closed.
    let copies = numbers.flat_map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned());
    let sockets: Vec<_> = copies.map(TcpStream::from).collect();
    let links =
        sockets.iter().filter(|socket| socket.peer_addr().is_ok_and(|peer| peer.ip() == address));
    links.map(|mut link| link.write_all(&garbage(1000)).unwrap()).count() as u64
}
