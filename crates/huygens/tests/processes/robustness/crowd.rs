//! Many more processes than cores, all writing to one.

use std::io::{Read, Write};
use std::time::Instant;

use huygens::{Access, Atomic};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::Fabric;
use crate::child::Child;

const WRITERS: usize = 64;
const BLOCK_BYTES: usize = 4096;
const BLOCKS_EACH: usize = 50;

pub(super) fn sixty_four_writers_on_two_cores_all_finish(fabric: &Fabric) {
    let (this, settings) = (Pid::from_raw(0), fabric.settings());
    let (allowed, mut two) = (sched_getaffinity(this).unwrap(), CpuSet::new());
    for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).take(2) {
        two.set(cpu).unwrap();
    }
    sched_setaffinity(this, &two).unwrap();
    let domain = settings.open().unwrap();
    let blocks = domain.allocate(WRITERS * BLOCKS_EACH * BLOCK_BYTES, Access::VOLATILE).unwrap();
    let counter = domain.allocate(8, Access::VOLATILE).unwrap();
    let descriptors = [blocks.descriptor(), counter.descriptor()];
    let start_writer = |writer: u8| {
        Child::fork(|socket| {
            let domain = settings.open().unwrap();
            let [blocks, counter] = descriptors.map(|region| domain.connect(&region).unwrap());
            let source = domain.register(vec![writer; BLOCK_BYTES], Access::NONE).unwrap();
            let mut endpoint = domain.endpoint().unwrap();
            writeln!(socket, "ready").unwrap();
            socket.read_exact(&mut [0]).unwrap();
            for _ in 0..BLOCKS_EACH {
                let block = endpoint.fetch_atomic(Atomic::Sum(1_u64), counter.at(0)).unwrap();
                endpoint.put(&source, blocks.at(block * BLOCK_BYTES as u64)).unwrap();
            }
        })
    };
    let mut writers: Vec<_> = (1..=WRITERS as u8).map(start_writer).collect();
    assert!(writers.iter_mut().all(|writer| writer.read_line() == "ready\n"));
    let start = Instant::now();
    for writer in &mut writers {
        writer.socket.get_mut().write_all(b"!").unwrap();
    }
    writers.into_iter().for_each(Child::assert_succeeds);
    println!("all had finished after {:.2?}", start.elapsed());
    sched_setaffinity(this, &allowed).unwrap();

    let (mut block, mut written_by) = ([0; BLOCK_BYTES], [0; 1 + WRITERS]);
    for number in 0..WRITERS * BLOCKS_EACH {
        blocks.read(number * BLOCK_BYTES, &mut block).unwrap();
        assert!(block == [block[0]; BLOCK_BYTES], "block {number} has two writers");
        written_by[usize::from(block[0])] += 1;
    }
    assert_eq!(written_by[1..], [BLOCKS_EACH; WRITERS]);
    assert_eq!(counter.load_u64(0).unwrap(), (WRITERS * BLOCKS_EACH) as u64);
}
