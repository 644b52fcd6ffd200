//! Runs each command from the archive as an ordinary user, and again as in a container. It must
//! work there, or say what it lacks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;
use std::{env, iter};

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::archive::Unpacked;
use crate::confine::Confinement;
use crate::places;

const SECONDS_FOR_EACH: &str = "120";
/// What every script can call.
const PRELUDE: &str = r#"
    # Starts a server, and sets $address to the first line that it prints.
    serve() { mkfifo line; "$@" >line & server=$!; trap 'kill $server 2>&-||:' EXIT; exec 3<line; read -r address <&3; }
    ring() { LD_LIBRARY_PATH=$MPI/lib "$@" -- "$MPI/bin/mpiexec" -n 4 "$MPI/bin/python" -m mpi4py.bench ringtest -n 100000; }
"#;

#[derive(Clone, Copy, Debug)]
enum Outcome {
    /// It works, and standard error tells of nothing that it cannot do.
    Works,
    /// It works, and has these words on standard error.
    Notes(&'static str),
    /// It fails, with these words on standard error.
    Refuses(&'static str),
}
use Outcome::{Notes, Refuses, Works};

/// Shell scripts that end alike in both places.
const ANYWHERE: &[(&str, Outcome)] = &[
    ("head -c 20M /dev/urandom >file; huygens demo file --out copy; cmp file copy", Works),
    ("head -c 20M /dev/urandom | huygens demo /dev/stdin --device sim:strict", Works),
    ("serve huygens demo --listen; huygens demo --peer $address; wait $server", Works),
    ("huygens decode events 11000000000000000010000000002501", Works),
    ("huygens csr --init dump; huygens devices; huygens doctor", Works),
    ("huygens selftest --report report; huygens replay report", Works),
    ("huygens selftest --device sim:strict", Works),
    (LOG, Works),
    ("huygens crashtest --seeds 20", Works),
    (
        "for it in write-lat read-lat atomic-lat write-rate write-bw; do huygens bench $it; done",
        Works,
    ),
    ("for it in append open-time open-memory; do huygens bench $it; done", Works),
    ("huygens bench mr-cache --monitor memhooks", Works),
    ("huygens bench allreduce --nodes 8", Works),
    ("huygens bench write-bw --size 16MiB --device sim:strict", Refuses("raise `ulimit -l`")),
    (VFIO_USER, Works),
    ("ring huygens run", Works),
];
const LOG: &str = "serve huygens log serve log --size 1MiB; seq 100 | huygens log append $address
    huygens ctl $server stats; huygens ctl $server regions; huygens ctl $server trim call
    huygens ctl $server power-cut; huygens log check log; [ $(huygens log cat log | wc -l) = 100 ]";
const VFIO_USER: &str = "serve huygens sim serve --vfio-user nic
    huygens selftest --device vfio-user:nic";

/// Scripts, how they end for an ordinary user, and how in a container.
const WHERE_IT_MATTERS: &[(&str, Outcome, Outcome)] = &[
    ("ring huygens run --device sim:strict", Works, Notes("io_uring is not available")),
    ("huygens run --cxi -- huygens demo --device cxi:0", Works, Refuses("seccomp profile")),
    ("huygens bench mr-cache", Works, Refuses("not userfaultfd")),
    ("huygens doctor | grep -o 'seccomp profile' >&2 || :", Works, Notes("seccomp profile")),
];

pub(crate) fn run() -> Result<()> {
    let unpacked = Unpacked::new()?;
    let alike = ANYWHERE.iter().map(|&(script, outcome)| (script, outcome, outcome));
    let mut failures = 0;
    for (script, as_user, in_container) in alike.chain(WHERE_IT_MATTERS.iter().copied()) {
        for (confinement, outcome) in
            [(Confinement::Unprivileged, as_user), (Confinement::Container, in_container)]
        {
            let start = Instant::now();
            let verdict = check(&unpacked, confinement, script, outcome);
            let (title, took) = (script.lines().next().unwrap_or_default(), start.elapsed());
            println!("{confinement:?}, {outcome:?}, {took:.1?}: {title}");
            if let Err(error) = verdict {
                println!("FAILED: {error:#}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the scripts did not end as they should");
    Ok(())
}

fn check(unpacked: &Unpacked, place: Confinement, script: &str, outcome: Outcome) -> Result<()> {
    let mpi = places::target()?.join("ofi/mpich");
    ensure!(mpi.is_dir(), "there is no {}; `just test-ofi` installs it", mpi.display());
    let folder = places::scratch()?;
    let shell = places::shell_in(folder.path())?;
    let writable = shell.create_dir("work")?;
    fs::set_permissions(&writable, Permissions::from_mode(0o777))?;
    shell.change_dir(writable);
    let path = env::var_os("PATH").unwrap_or_default();
    let path = iter::once(unpacked.links.clone()).chain(env::split_paths(&path));
    shell.set_var("PATH", env::join_paths(path)?);
    shell.set_var("MPI", mpi);

    let (launcher, script) = (place.launcher()?, format!("{PRELUDE}{script}"));
    let command = cmd!(shell, "timeout {SECONDS_FOR_EACH} {launcher...} sh -ec {script}");
    let output = command.ignore_status().output()?;
    let (has_worked, said) = (output.status.success(), String::from_utf8_lossy(&output.stderr));
    let is_right = match outcome {
        Works => has_worked && !said.contains("cannot"),
        Notes(words) => has_worked && said.contains(words),
        Refuses(words) => !has_worked && said.contains(words),
    };
    ensure!(is_right, "{}\n{}{said}", output.status, String::from_utf8_lossy(&output.stdout));
    Ok(())
}
