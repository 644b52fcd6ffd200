//! Every change under every monitor, judged by the bytes that move. `docs/cache.md` has this table.

use huygens::{FindingKind, MonitorChoice};
use huygens_mr_cache::Kdreg2Model;

use self::Outcome::{Kept, Missed, Noticed, Uncached};
use crate::memory::Span;
use crate::rig::{Rig, linux_is_at_least};
use crate::{Need, Test, changes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    /// The memory was cached, the change invalidated that, and the right bytes moved.
    Noticed,
    /// It was never cached, and the right bytes moved.
    Uncached,
    /// It stayed cached, and the right bytes moved, since the kernel left the pinned pages in place.
    Kept,
    /// It stayed cached. Old bytes were sent, new ones were lost, and strict mode said so.
    Missed,
}

const COLUMNS: [(&str, &[Need]); 5] = [
    ("userfaultfd", &[Need::Userfaultfd]),
    ("memhooks", &[Need::Memhooks]),
    ("kdreg2_model", &[]),
    ("disabled", &[]),
    ("invalidation_off", &[]),
];

const SEEN: [Outcome; 5] = [Noticed, Noticed, Noticed, Uncached, Missed];
const NEVER_CACHED: [Outcome; 5] = [Uncached, Uncached, Uncached, Uncached, Missed];
const PAST_GLIBC: [Outcome; 5] = [Noticed, Missed, Noticed, Uncached, Missed];

pub(crate) fn tests() -> Vec<Test> {
    // Before that, userfaultfd cannot watch what a file backs.
    let data = if linux_is_at_least(6, 7) { Noticed } else { Uncached };
    macro_rules! rows {
        ($($change:ident $(if $need:expr)? => $outcomes:expr,)*) => {
            [$(row(stringify!($change), changes::$change, &[$($need)?], $outcomes)),*]
        };
    }
    let rows = rows! {
        munmap => SEEN,
        munmap_of_a_middle_page => SEEN,
        mmap_fixed => SEEN,
        brk_shrink => SEEN,
        mremap_move => SEEN,
        mremap_shrink => SEEN,
        mremap_fixed_target => SEEN,
        mremap_dontunmap => SEEN,
        madv_dontneed => SEEN,
        madv_free => [Noticed, Noticed, Noticed, Uncached, Kept],
        madv_remove => NEVER_CACHED,
        madv_dontneed_locked if Need::Linux(5, 18) => SEEN,
        madv_guard_install if Need::Linux(6, 13) => [Missed, Noticed, Noticed, Uncached, Missed],
        free => SEEN,
        malloc_trim => SEEN,
        raw_system_call => PAST_GLIBC,
        process_madvise if Need::Linux(6, 13) => PAST_GLIBC,
        dlclose if Need::Linux(6, 7) => PAST_GLIBC,
        shmdt => NEVER_CACHED,
        shmat_remap_of_a_middle_page => SEEN,
        hole_punch => NEVER_CACHED,
        hole_punch_by_another_process => NEVER_CACHED,
        ftruncate_of_a_disk_file => NEVER_CACHED,
        fork_and_write if Need::Linux(5, 12) => [Kept, Kept, Kept, Uncached, Kept],
        stack => SEEN,
        bss => SEEN,
        data => [data, Noticed, Noticed, Uncached, Missed],
    };
    let mut tests: Vec<_> = rows.into_iter().flatten().collect();
    tests.extend(
        crate::tests! { kdreg2_misses_a_change_until_its_deferred_work_runs: [Need::Pins], },
    );
    tests
}

fn row(name: &str, change: fn(&mut Run), needs: &[Need], outcomes: [Outcome; 5]) -> Vec<Test> {
    let cell = |((column, its_needs), expected): ((&'static str, &[Need]), Outcome)| {
        let needs = [&[Need::Pins], needs, its_needs].concat();
        Test::new(format!("table::{name}::{column}"), &needs, move || {
            let mut run = Run::new(column);
            change(&mut run);
            assert_eq!(run.outcome, Some(expected));
        })
    };
    COLUMNS.into_iter().zip(outcomes).map(cell).collect()
}

/// One cell of the table.
pub(crate) struct Run {
    rig: Rig,
    module: Kdreg2Model,
    /// The model has no MMU, and is told of each change but those of which the module hears nothing.
    pub(crate) is_unseen_by_kdreg2: bool,
    outcome: Option<Outcome>,
}

impl Run {
    fn new(column: &str) -> Self {
        let module = Kdreg2Model::default();
        let rig = Rig::new(match column {
            "kdreg2_model" => MonitorChoice::Kdreg2Model(module.clone()),
            "invalidation_off" => MonitorChoice::Blind,
            name => name.parse().unwrap(),
        });
        assert_eq!(rig.domain.cache_monitor().reason, "asked for");
        Self { rig, module, is_unseen_by_kdreg2: false, outcome: None }
    }

    /// Sends `span` before and after `change`, and then gets into it.
    pub(crate) fn around(&mut self, span: Span, change: impl FnOnce(Span)) {
        span.filled(0);
        assert!(self.rig.fetches(span.bytes(), 1) && self.rig.delivers(span.bytes()));
        let was_cached = self.rig.domain.cache_statistics().hits == 1;
        change(span);
        if !self.is_unseen_by_kdreg2 {
            self.module.notify(span.start.addr()..span.start.addr() + span.length);
        }
        let is_right = self.rig.delivers(span.filled(2));
        assert_eq!(self.rig.fetches(span.bytes(), 3), is_right);
        let findings = self.rig.domain.findings().unwrap();
        let is_reported = findings.iter().any(|finding| finding.kind == FindingKind::StaleMapping);
        assert_eq!(is_reported, !is_right, "{findings:?}");
        assert_eq!(self.rig.domain.unchecked().unwrap(), [""; 0]);
        self.outcome = Some(match (is_right, was_cached) {
            (false, _) => Missed,
            (true, false) => Uncached,
            (true, true) if self.rig.domain.cache_statistics().invalidations > 0 => Noticed,
            (true, true) => Kept,
        });
    }
}

/// When its lock is busy, the module leaves an invalidation to a work queue.
fn kdreg2_misses_a_change_until_its_deferred_work_runs() {
    let (mut run, span) = (Run::new("kdreg2_model"), Span::anonymous());
    run.is_unseen_by_kdreg2 = true;
    run.around(span, Span::map_over);
    assert_eq!(run.outcome, Some(Missed));
    run.module.notify(span.start.addr()..span.start.addr() + 1);
    assert!(run.rig.delivers(span.filled(4)));
}
