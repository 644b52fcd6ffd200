//! The NIC under test, and the running of one stage on it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use huygens_backend::DeviceName;
use huygens_bus::{Bar, Bus};
use huygens_cassini::csr::CatalogIndex;
use huygens_cassini::csr::telemetry::{self, COUNT_MASK, Counter};
use huygens_cassini::pci::ConfigOffset;
use huygens_cassini::{Chip, VirtualNetworkId};
use huygens_driver::{BringUp, Device, DeviceOptions, Identity, InitStep};

use super::adjusted::{AssignedNode, AssumingBar, ScaledClock};
use super::helper::Helper;
use super::overrides::{Action, Moment, Overrides};
use super::station::Station;
use super::verdict::{Status, Verdict};
use super::{Arguments, Stage};
use crate::csr::{CheckedAccess, Definitions, Reading};
use crate::input::BadInput;
use crate::output;
use crate::report::{Record, Recorder};

/// The vendor's default service allows it.
const DEFAULT_NETWORK: VirtualNetworkId = VirtualNetworkId::wrapping(1);
const CONFIG_BYTES: u16 = 4096;

pub(super) struct Rig<'run> {
    /// The other nodes of the stages that need them.
    pub(super) helpers: Vec<Helper>,
    pub(super) station: Option<Station>,
    bring_up: Option<BringUp>,
    /// As the driver sees it, with the overrides' assumptions.
    pub(super) bus: Bus,
    /// As it is.
    bar: Arc<dyn Bar>,
    pub(super) chip: Chip,
    /// Configuration space as it was found, as far as the backend has it.
    pub(super) config: Vec<u16>,
    pub(super) options: DeviceOptions,
    pub(super) network: VirtualNetworkId,
    pub(super) is_card: bool,
    pub(super) arguments: &'run Arguments,
    pub(super) recorder: Recorder,
    actions: Vec<(Moment, Action<CheckedAccess<'run>>)>,
}

impl<'run> Rig<'run> {
    /// Opens the device and checks the overrides against it. It writes nothing.
    pub(super) fn open(
        device: &DeviceName,
        arguments: &'run Arguments,
        overrides: &'run Overrides,
        definitions: &'run Definitions,
    ) -> anyhow::Result<Self> {
        let bus = device.open(None)?;
        let read = |offset| bus.config.read_config(ConfigOffset(offset));
        let chip = Identity::read_chip(&bus)?;
        let check = |(moment, action): &'run (Moment, Action<_>)| match action {
            Action::Access(access) => {
                Ok((*moment, Action::Access(definitions.check(access, chip)?)))
            }
            Action::Sleep(time) => Ok((*moment, Action::Sleep(*time))),
        };
        let actions = overrides.actions.iter().map(check).collect::<Result<_, BadInput>>()?;
        let mut patches = Vec::new();
        for access in &overrides.assumed {
            patches.extend(definitions.patches(access, chip)?);
        }
        let config: Vec<_> = (0..CONFIG_BYTES).step_by(2).map_while(|at| read(at).ok()).collect();

        let recorder =
            arguments.report.as_deref().map(Recorder::create).transpose()?.unwrap_or_default();
        recorder.name_registers_of(chip);
        let origin = format!("huygens {} on {device}", env!("CARGO_PKG_VERSION"));
        for note in [&origin].into_iter().chain(&overrides.lines) {
            recorder.record(&Record::Note(note.clone()));
        }
        let bus = recorder.tap(bus);
        let (bar, scale) = (Arc::clone(&bus.bar), arguments.timeout_scale);
        let bus = Bus {
            bar: Arc::new(AssumingBar { bar: bus.bar, patches }),
            scheduler: Arc::new(ScaledClock { scheduler: bus.scheduler, scale }),
            network: Arc::new(AssignedNode { network: bus.network, node: overrides.node }),
            ..bus
        };
        let mut options = DeviceOptions::default();
        // The card's own packet timeout on every device, and time for one or two resends.
        options.packet_timeout = Some(Duration::from_millis(1100).mul_f64(scale));
        options.peer_timeout = Duration::from_secs(3);
        options.skipped_steps.clone_from(&overrides.skipped);
        Ok(Self {
            helpers: Vec::new(),
            station: None,
            bring_up: None,
            network: overrides.network.unwrap_or(DEFAULT_NETWORK),
            is_card: device.is_card(),
            bus,
            bar,
            chip,
            config,
            options,
            arguments,
            recorder,
            actions,
        })
    }

    /// Runs the steps of `stage`, and its check if `is_checked`. It is an error only if the report
    /// cannot be written.
    pub(super) fn run(&mut self, stage: Stage, is_checked: bool) -> anyhow::Result<Verdict> {
        let (mut registers, mut failures) = (Vec::new(), Vec::new());
        if stage == Stage::Record {
            self.record_surroundings();
        }
        let may_go_on = |failures: &[String]| failures.is_empty() || self.arguments.keep_going;
        for step in stage.steps() {
            if may_go_on(&failures) {
                self.recorder.announce(&Record::Step(step.name().into()))?;
                let done = self.run_step(step, &mut registers);
                failures.extend(done.err().map(|error| format!("step {}: {error:#}", step.name())));
            }
        }
        let mut verdict = Verdict::skip("not chosen");
        if is_checked && may_go_on(&failures) {
            self.recorder.announce(&Record::Step("check".into()))?;
            match stage.check(self) {
                Ok(checked) => verdict = checked,
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        let flags = self.bring_up.as_ref().and_then(|nic| nic.take_error_flags().ok());
        let error_flags = flags.unwrap_or_default();
        if let Some(flag) = error_flags.iter().find(|flag| flag.is_fatal()) {
            let register = CatalogIndex::containing(self.chip, flag.word);
            failures.push(format!(
                "the NIC raised a fatal error flag; to overlook it, put `assume {} {}=0` in --overrides",
                register.map_or("REGISTER", |register| register.info().name),
                flag.name.unwrap_or("FIELD"),
            ));
        }
        // They are read in any case, so that a report has them to compare.
        let counters = if stage.has_counters() { self.counters() } else { Vec::new() };
        if !failures.is_empty() {
            failures.dedup();
            verdict = Verdict { counters, ..Verdict::new(Status::Fail, failures.join("; ")) };
            let telling = stage.telling_registers(self.chip).into_iter();
            registers.extend(telling.map(|register| Reading::of(&*self.bar, register)));
        }
        Ok(Verdict { error_flags, registers, ..verdict })
    }

    /// Destroys every object and puts the NIC back in reset.
    pub(super) fn close(mut self) -> anyhow::Result<Recorder> {
        self.recorder.announce(&Record::Stage("close".into()))?;
        if let (Some(_), Some(station), [listener]) =
            (self.arguments.peer, &mut self.station, &mut self.helpers[..])
            && let Err(error) = listener.dismiss(station)
        {
            output::note(format_args!("note: the listener was not told to close: {error:#}"));
        }
        Ok(self.recorder.clone())
    }

    fn record_surroundings(&self) {
        for (offset, words) in (0..).step_by(32).zip(self.config.chunks(16)) {
            self.recorder.record(&Record::ConfigSpace(ConfigOffset(offset), words.into()));
        }
        if let Some(node) = self.bus.network.node_id() {
            self.recorder.record(&Record::Node(node));
        }
    }

    fn run_step(&mut self, step: InitStep, readings: &mut Vec<Reading>) -> anyhow::Result<()> {
        self.bring_up()?;
        self.act(Moment::Before(step), readings)?;
        let done = self.bring_up()?.run(step);
        self.act(Moment::After(step), readings)?;
        Ok(done?)
    }

    fn act(&self, now: Moment, readings: &mut Vec<Reading>) -> Result<(), BadInput> {
        for (_, action) in self.actions.iter().filter(|(moment, _)| *moment == now) {
            match action {
                Action::Access(access) if access.is_write() => drop(access.write(&*self.bar)?),
                Action::Access(access) => readings.push(access.read(&*self.bar)),
                Action::Sleep(time) => {
                    self.bar.flush();
                    thread::sleep(*time);
                }
            }
        }
        Ok(())
    }

    pub(super) fn bring_up(&mut self) -> anyhow::Result<&mut BringUp> {
        Ok(match &mut self.bring_up {
            Some(bring_up) => bring_up,
            none => none.insert(BringUp::new(self.bus.clone(), &self.options)?),
        })
    }

    pub(super) fn device(&mut self) -> anyhow::Result<Device> {
        self.bring_up()?.start().context("cannot start the handler of lost packets")
    }

    pub(super) fn count(&self, counter: Counter) -> u64 {
        counter.offsets().map(|offset| self.bus.bar.read(offset) & COUNT_MASK).sum()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let counters = telemetry::ALL.iter().filter(|_| self.bring_up.is_some());
        let counts = counters.map(|&counter| (counter.name, self.count(counter)));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    /// Does `work`, which must move each of `counters`.
    pub(super) fn counting<T>(
        &mut self,
        counters: &[Counter],
        work: impl FnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let before: Vec<_> = counters.iter().map(|&counter| self.count(counter)).collect();
        let value = work(self)?;
        for (&counter, before) in counters.iter().zip(before) {
            if self.count(counter) == before {
                bail!("all else went well, but the counter {} stayed at {before}", counter.name);
            }
        }
        Ok(value)
    }
}
