//! The answer to each request of `huygens ctl`.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use huygens_ctl::{
    CacheEntry, DomainRegions, DomainStatistics, Event, OperationCounts, PowerCut, Regions, Reply,
    Request, Statistics, TrimAction, TrimStatus, Usage,
};
use huygens_mr_cache::{Access, heap};

use super::Process;
use super::inventory::Books;
use crate::{CacheStatistics, Domain, OperationStatistics};

impl Process {
    pub(super) fn answer(&self, request: Request) -> Result<Reply, String> {
        let reply = match request {
            Request::Stats => self.statistics().map(Reply::Stats),
            Request::Regions { address } => {
                let domains = self.domains.open();
                let domains = domains.iter().map(|domain| regions_of(domain, address)).collect();
                Ok(Reply::Regions(Regions { domains }))
            }
            Request::Trim(action) => self.trim(action).map(Reply::Trim),
            Request::PowerCut => self.cut_power().map(Reply::PowerCut),
        };
        reply.map_err(|error| error.to_string())
    }

    fn statistics(&self) -> io::Result<Statistics> {
        let domains = self.domains.open();
        let counters: Vec<_> = domains.iter().map(Domain::cache_statistics).collect();
        let total = |counter: fn(&CacheStatistics) -> u64| counters.iter().map(counter).sum();
        Ok(Statistics {
            hits: total(|it| it.hits),
            misses: total(|it| it.misses),
            uncached: total(|it| it.uncached),
            evictions: total(|it| it.evictions),
            invalidations: total(|it| it.invalidations),
            usage: self.usage()?,
            domains: domains.iter().zip(&counters).map(statistics_of).collect(),
        })
    }

    fn trim(&self, action: TrimAction) -> io::Result<TrimStatus> {
        let before = (action == TrimAction::Call).then(|| self.usage()).transpose()?;
        match action {
            TrimAction::Enable => self.trimmer.enable()?,
            TrimAction::Disable => self.trimmer.disable(),
            TrimAction::Status => {}
            TrimAction::Call => self.trimmer.call(),
        }
        Ok(TrimStatus {
            enabled: self.trimmer.is_enabled(),
            interval_seconds: self.trimmer.interval().as_secs_f64(),
            arena_max: self.arena_max.map(NonZeroUsize::get),
            calls: self.trimmer.calls(),
            usage: self.usage()?,
            before,
        })
    }

    /// It refuses only while nothing has been cut. After that the process must end.
    fn cut_power(&self) -> io::Result<PowerCut> {
        let domains = self.domains.open();
        if domains.is_empty() {
            return Err(io::Error::other("it has no NIC open"));
        }
        let mut cut = PowerCut { files: Vec::new(), failure: None };
        for (index, domain) in domains.iter().enumerate() {
            match domain.0.host.persistence.cut_power() {
                Ok(files) => cut.files.extend(files.iter().map(|it| it.display().to_string())),
                Err(refusal) if index == 0 && refusal.kind() == io::ErrorKind::Unsupported => {
                    return Err(refusal);
                }
                Err(failure) => cut.failure = Some(failure.to_string()),
            }
        }
        // Closing one could wait for storage that no longer answers.
        std::mem::forget(domains);
        Ok(cut)
    }

    fn usage(&self) -> io::Result<Usage> {
        let pinned_by = |domain: &Domain| {
            domain.cache_statistics().bytes + read_books(domain, |books| books.pinned_bytes)
        };
        let pinned_bytes = self.domains.open().iter().map(pinned_by).sum();
        let kernel = heap::Usage::now()?;
        Ok(Usage {
            resident_bytes: kernel.resident,
            pinned_bytes,
            kernel_pinned_bytes: kernel.pinned,
        })
    }
}

fn statistics_of((domain, counters): (&Domain, &CacheStatistics)) -> DomainStatistics {
    let (monitor, limits) = (domain.cache_monitor(), domain.0.cache.settings());
    let unless_endless = |limit| (limit != usize::MAX).then_some(limit);
    DomainStatistics {
        node: domain.address().node.get(),
        monitor: monitor.name.into(),
        monitor_reason: monitor.reason,
        entries: counters.entries,
        cached_bytes: counters.bytes,
        max_count: unless_endless(limits.max_count),
        max_size: unless_endless(limits.max_bytes),
        regions: read_books(domain, |books| books.regions.len()),
        operations: domain.operation_statistics().iter().flatten().map(counts_of).collect(),
    }
}

fn counts_of(row: &OperationStatistics) -> OperationCounts {
    let &OperationStatistics { count, failures, bytes, .. } = row;
    let [p50_ns, p90_ns, p99_ns, max_ns] =
        [row.median, row.percentile_90, row.percentile_99, row.longest]
            .map(|latency| latency.as_nanos() as u64);
    let operation = row.kind.name().into();
    OperationCounts { operation, count, failures, bytes, p50_ns, p90_ns, p99_ns, max_ns }
}

fn regions_of(domain: &Domain, address: Option<usize>) -> DomainRegions {
    let is_wanted = |bytes: &Range<usize>| address.is_none_or(|address| bytes.contains(&address));
    let (books, cache) = (read_books(domain, Books::clone), &domain.0.cache);
    let (entries, cache_history) = (cache.entries(), cache.history());
    let mut events: Vec<_> = cache_history.events().chain(books.history.events()).collect();
    events.retain(|event| is_wanted(&event.bytes));
    events.sort_by_key(|event| event.time);
    DomainRegions {
        node: domain.address().node.get(),
        history: events.into_iter().map(describe_event).collect(),
        cache: (entries.into_iter().filter(|entry| is_wanted(&entry.bytes)))
            .map(|entry| CacheEntry {
                address: entry.bytes.start,
                bytes: entry.bytes.len(),
                writable: entry.access == Access::ReadWrite,
                users: entry.users,
            })
            .collect(),
        regions: (books.regions.into_values())
            .filter(|region| {
                is_wanted(&(region.address..region.address.saturating_add(region.bytes)))
            })
            .collect(),
    }
}

fn describe_event(event: &huygens_mr_cache::Event) -> Event {
    let since_1970 = event.time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Event {
        unix_microseconds: since_1970.as_micros() as u64,
        kind: event.kind.name().into(),
        address: event.bytes.start,
        bytes: event.bytes.len(),
    }
}

fn read_books<T: Default>(domain: &Domain, read: impl FnOnce(&Books) -> T) -> T {
    domain.0.inventory.as_ref().map(|inventory| inventory.read(read)).unwrap_or_default()
}
