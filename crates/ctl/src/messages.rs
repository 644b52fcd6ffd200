//! Requests and replies. The replies are also what `huygens ctl --json` prints.

use serde::{Deserialize, Serialize};

/// What a process can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Its [`Statistics`].
    Stats,
    /// Its [`Regions`].
    Regions {
        /// Leaves out all that does not hold this address.
        address: Option<usize>,
    },
    /// To do this, and give its [`TrimStatus`].
    Trim(TrimAction),
    /// To end as in a [`PowerCut`].
    PowerCut,
}

/// What can be done about trimming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrimAction {
    /// Trim at intervals.
    Enable,
    /// Stop that.
    Disable,
    /// Nothing.
    Status,
    /// Trim now.
    Call,
}

/// The answer to a [`Request`], which is sent without its variant's name.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Reply {
    /// To [`Request::Stats`].
    Stats(Statistics),
    /// To [`Request::Regions`].
    Regions(Regions),
    /// To [`Request::Trim`].
    Trim(TrimStatus),
    /// To [`Request::PowerCut`]. Sending it kills the process.
    PowerCut(PowerCut),
}

/// A process's last words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerCut {
    /// The files in which only what was persistent is left.
    pub files: Vec<String>,
    /// Why some may hold more than that.
    pub failure: Option<String>,
}

/// How much memory a process takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// What it has in memory.
    pub resident_bytes: usize,
    /// What its regions and cache entries keep within a NIC's reach.
    pub pinned_bytes: usize,
    /// What the kernel counts as pinned or locked, queues and other libraries' included.
    pub kernel_pinned_bytes: usize,
}

/// The counters of a process: those of its open domains' caches together, and then each apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statistics {
    /// Buffers that were found in a cache.
    pub hits: u64,
    /// Buffers that had to be registered.
    pub misses: u64,
    /// The misses that were not then kept.
    pub uncached: u64,
    /// Entries dropped to make room, or by trimming.
    pub evictions: u64,
    /// Entries dropped because their pages changed.
    pub invalidations: u64,
    /// Its memory.
    #[serde(flatten)]
    pub usage: Usage,
    /// Its open domains.
    pub domains: Vec<DomainStatistics>,
}

/// The state of one domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainStatistics {
    /// Its NIC's node id.
    pub node: u32,
    /// Its cache's monitor.
    pub monitor: String,
    /// Why it is that one.
    pub monitor_reason: String,
    /// The entries in its cache.
    pub entries: usize,
    /// Their sizes together.
    pub cached_bytes: usize,
    /// The limit on `entries`, if there is one.
    pub max_count: Option<usize>,
    /// The limit on `cached_bytes`, if there is one.
    pub max_size: Option<usize>,
    /// Its live regions.
    pub regions: usize,
    /// What the hook `stats` has counted, if the domain has it.
    #[serde(default)]
    pub operations: Vec<OperationCounts>,
}

/// A domain's completed operations of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationCounts {
    /// Their kind.
    pub operation: String,
    /// How many there were.
    pub count: u64,
    /// How many failed.
    pub failures: u64,
    /// What the others moved.
    pub bytes: u64,
    /// Half took no longer.
    pub p50_ns: u64,
    /// 90% took no longer.
    pub p90_ns: u64,
    /// 99% took no longer.
    pub p99_ns: u64,
    /// None took longer.
    pub max_ns: u64,
}

/// The memory that a process has registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Regions {
    /// For each open domain.
    pub domains: Vec<DomainRegions>,
}

/// The memory that one domain has registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainRegions {
    /// Its NIC's node id.
    pub node: u32,
    /// Its live regions, by address.
    pub regions: Vec<LiveRegion>,
    /// What its cache holds, by address.
    pub cache: Vec<CacheEntry>,
    /// What has happened lately, oldest first.
    pub history: Vec<Event>,
}

/// A region. Its key is a secret, and is not told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveRegion {
    /// Its first byte in the process.
    pub address: usize,
    /// Its size.
    pub bytes: usize,
    /// What peers may do.
    pub rights: String,
    /// What the program calls it, which may be nothing.
    pub name: String,
    /// The code that made it.
    pub caller: String,
}

/// A registration that a cache holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheEntry {
    /// Its first byte in the process.
    pub address: usize,
    /// Its size.
    pub bytes: usize,
    /// Whether the NIC may write it.
    pub writable: bool,
    /// How many regions and operations are using it.
    pub users: usize,
}

/// Something that happened to a range of memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// When it was noted, in microseconds since 1970.
    pub unix_microseconds: u64,
    /// `registered`, `closed`, `cached`, `invalidated` or `evicted`.
    pub kind: String,
    /// The range's first byte.
    pub address: usize,
    /// Its size.
    pub bytes: usize,
}

/// How a process keeps its heap small.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrimStatus {
    /// Whether it trims at intervals.
    pub enabled: bool,
    /// The time between those trims.
    pub interval_seconds: f64,
    /// The limit on the allocator's arenas, unless that is the allocator's own.
    pub arena_max: Option<usize>,
    /// How many trims there have been.
    pub calls: u64,
    /// Its memory now.
    #[serde(flatten)]
    pub usage: Usage,
    /// Its memory before this [`TrimAction::Call`].
    pub before: Option<Usage>,
}
