//! The variables that send a job's traffic through the provider.
//!
//! They replace those that the caller has, since a module or a conda environment often names some
//! other network, and the job would then pass without having tested anything.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Context;

const PROVIDER: &str = "huygens";
const MONITOR_VARIABLE: &str = "FI_MR_CACHE_MONITOR";
const CONTROL_VARIABLE: &str = "HUYGENS_CTL";

const MPICH: &[(&str, &str)] = &[
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    // Ranks on one host would otherwise meet in MPICH's own shared memory.
    ("MPIR_CVAR_NOLOCAL", "1"),
    // By default its eight buffers take twice the usual `ulimit -l`, which strict mode enforces.
    ("MPIR_CVAR_CH4_OFI_MULTIRECV_BUFFER_SIZE", "131072"),
];

const OPEN_MPI: &[(&str, &str)] = &[
    ("OMPI_MCA_opal_common_ofi_provider_include", PROVIDER),
    // Messages are matched by the provider.
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    // Windows use its RMA and atomics, except those that Open MPI allocates: it shares them.
    ("OMPI_MCA_btl", "self,ofi"),
    ("OMPI_MCA_osc", "rdma,sm"),
    // These collectives have ways of their own between ranks.
    ("OMPI_MCA_coll", "^sm,xhc,acoll,han,hcoll,ucc"),
    // CI has fewer cores than ranks, and is often root.
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
];

/// UCX, which MPICH loads, and Open MPI patch the functions that the monitor `memhooks` needs.
const NO_OTHER_HOOKS: &[(&str, &str)] =
    &[("UCX_MEM_EVENTS", "no"), ("OMPI_MCA_memory", "^patcher")];

/// Makes libfabric, MPICH and Open MPI use the provider in the file `library`, and nothing else.
pub(super) fn select_provider(command: &mut Command, library: &Path) -> anyhow::Result<()> {
    let folder = env::join_paths(library.parent()).with_context(|| {
        format!("libfabric cannot load {}; move it to a path with no colon", library.display())
    })?;
    command.env("FI_PROVIDER_PATH", folder).env("FI_PROVIDER", PROVIDER);
    // The provider would prefer these to the job's own device and fabric.
    command.env_remove("FI_HUYGENS_DEVICE").env_remove("FI_HUYGENS_FABRIC");
    command.envs(MPICH.iter().chain(OPEN_MPI).copied());
    if env::var(MONITOR_VARIABLE).is_ok_and(|name| name.trim().eq_ignore_ascii_case("memhooks")) {
        command.envs(NO_OTHER_HOOKS.iter().copied());
    }
    Ok(())
}

/// Lets `huygens ctl` talk to the job's processes, unless the caller has said otherwise.
pub(super) fn open_control_sockets(command: &mut Command) {
    if env::var_os(CONTROL_VARIABLE).is_none_or(|value| value.is_empty()) {
        command.env(CONTROL_VARIABLE, "1");
    }
}
