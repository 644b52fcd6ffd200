use std::collections::BTreeSet;
use std::sync::Weak;

use huygens_bus::{ForkGuard, HostStorage, Job, Medium, Worker};

use super::*;

#[derive(Debug)]
struct NoWorkers;

impl Pace for NoWorkers {
    fn worker(&self, _: Weak<dyn Job>) -> Box<dyn Worker> {
        unreachable!("these tests have no jobs")
    }
}

fn storage(platform: Platform, seed: u64) -> Storage {
    Storage::new(platform, seed, NodeId::ZERO, Timeline::default())
}

/// Makes a file of 1024 bytes, and sets every one in memory.
fn fill(storage: &Storage, path: &Path) -> Box<dyn Medium> {
    let medium = storage.seam(Arc::new(NoWorkers)).create(path, 1024, &[]).unwrap();
    medium.memory().bytes(0, 1024).unwrap().copy_from(&[1_u8; 1024]);
    medium
}

/// Over many seeds: which of the bytes at 0, 8 and 512 survive, and where the others were lost.
fn outcomes(platform: Platform, act: fn(&dyn Medium)) -> (BTreeSet<[u8; 3]>, BTreeSet<Stage>) {
    let (mut survivors, mut stages) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..300 {
        let (storage, path) = (storage(platform, seed), Path::new("data"));
        let medium = fill(&storage, path);
        act(&*medium);
        stages.extend(storage.cut_power().iter().map(|loss| loss.stage));
        let after = storage.persistent_bytes(path).unwrap();
        assert!(after.chunks(8).all(|word| word == [word[0]; 8]), "a word is never torn");
        survivors.insert([after[0], after[8], after[512]]);
    }
    (survivors, stages)
}

fn write_back(medium: &dyn Medium) {
    medium.write_back(0, 1024).unwrap();
}

#[test]
fn a_cut_keeps_or_loses_each_unflushed_word() {
    let (survivors, stages) = outcomes(Platform::Cached, |medium| medium.sync().unwrap());
    assert_eq!((survivors.len(), stages), (8, [Stage::CpuCache].into()));
    let (survivors, stages) = outcomes(Platform::Cached, write_back);
    assert_eq!((survivors.len(), stages), (8, [Stage::Unfenced].into()));
}

#[test]
fn a_cut_keeps_or_loses_each_unsynced_sector_and_all_that_is_unwritten() {
    let unwritten = outcomes(Platform::File, |medium| medium.sync().unwrap());
    assert_eq!(unwritten, ([[0; 3]].into(), [Stage::Memory].into()));
    let sectors = [[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]];
    assert_eq!(outcomes(Platform::File, write_back), (sectors.into(), [Stage::PageCache].into()));
}

#[test]
fn what_is_written_back_and_synced_survives() {
    for platform in [Platform::Steered, Platform::Cached, Platform::File] {
        let persist = |medium: &dyn Medium| {
            write_back(medium);
            medium.sync().unwrap();
        };
        assert_eq!(outcomes(platform, persist), ([[1; 3]].into(), [].into()));
    }
}

#[test]
fn the_caches_outlast_a_kill_and_a_dead_process_can_do_nothing() {
    for (platform, expected) in [(Platform::Cached, [1, 1]), (Platform::File, [1, 0])] {
        let (storage, path) = (storage(platform, 0), Path::new("data"));
        let old = fill(&storage, path);
        old.write_back(0, 512).unwrap();
        storage.end_process();
        old.sync().unwrap_err();
        let mut seen = [0_u8; 2];
        let new = storage.seam(Arc::new(NoWorkers)).open(path).unwrap();
        new.memory().bytes(511, 2).unwrap().copy_to(&mut seen);
        assert_eq!(seen, expected);
        assert_eq!(storage.persistent_bytes(path).unwrap(), [0; 1024]);
    }
}

#[test]
fn a_real_file_gets_only_what_the_model_holds_persistent() {
    let directory = tempfile::tempdir().unwrap();
    let lengths = (0..20).map(|seed| {
        let (storage, path) = (storage(Platform::Cached, seed), directory.path().join("data"));
        storage.mirror_to(HostStorage::shared(&ForkGuard::new().unwrap()));
        let medium = fill(&storage, &path);
        medium.write_back(0, 64).and_then(|()| medium.sync()).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), [&[1; 64][..], &[0; 960]].concat());
        let lost: usize = storage.cut_power().iter().map(|loss| loss.bytes).sum();
        let left = std::fs::read(&path).unwrap();
        assert_eq!(left, storage.persistent_bytes(&path).unwrap());
        assert_eq!(left.iter().map(|&byte| usize::from(byte)).sum::<usize>(), 1024 - lost);
        std::fs::remove_file(&path).unwrap();
        lost
    });
    assert!(lengths.collect::<BTreeSet<_>>().len() > 2);
}
