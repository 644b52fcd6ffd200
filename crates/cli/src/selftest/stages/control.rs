//! The stages that need only registers, and the least DMA.

use anyhow::{Context, ensure};
use huygens_cassini::csr::management::{self, Reset};
use huygens_cassini::csr::translation_unit::AddressContext;
use huygens_cassini::pci;
use huygens_cassini::{InterruptVector, Layout};
use huygens_driver::{Error, Identity, LinkState};

use crate::report::Record;
use crate::selftest::rig::Rig;
use crate::selftest::verdict::Verdict;

pub(super) fn record(rig: &Rig<'_>) -> anyhow::Result<Verdict> {
    let word = |offset: pci::ConfigOffset| rig.config.get(usize::from(offset.0) / 2).copied();
    let find = |id, name| {
        let found = pci::find_capability(id, |offset| word(offset).ok_or(())).ok().flatten();
        found.with_context(|| format!("configuration space lists no {name} capability"))
    };
    find(pci::CAPABILITY_EXPRESS, "PCI Express")?;
    let msix = find(pci::CAPABILITY_MSIX, "MSI-X")?;
    let listed = word(pci::ConfigOffset(msix.0 + 2)).map_or(0, |control| (control & 0x7ff) + 1);
    let given = rig.bus.interrupts.vector_count();
    // One for the handler of lost packets, and one for the test of interrupts.
    let needed = InterruptVector::FIRST_FREE.index() + 2;
    ensure!(
        given >= needed,
        "the host gives {given} of {listed} MSI-X vectors, and {needed} are needed"
    );
    let (id, bytes) = (rig.chip.pci_id(), 2 * rig.config.len());
    Ok(Verdict::pass(format!(
        "{id}, {bytes} bytes of configuration space, {given} of {listed} MSI-X vectors"
    )))
}

pub(super) fn identify(rig: &Rig<'_>) -> anyhow::Result<Verdict> {
    let Identity { chip, revision, .. } = match Identity::read(&rig.bus) {
        Err(error @ Error::Unsupported(_)) => {
            anyhow::bail!(
                "{error}; to try it as a known one, put `assume c_mb_sts_rev rev=1` in --overrides"
            )
        }
        identity => identity?,
    };
    let state =
        if Reset::from_words(&[rig.bus.bar.read(management::RESET.offset())]).holds_warm_reset() {
            "held in reset".into()
        } else {
            format!("running, with its link {:?}", LinkState::read(&rig.bus, chip)).to_lowercase()
        };
    Ok(Verdict::pass(format!("{chip}, revision {revision}, {state}")))
}

pub(super) fn reset(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    // Entry 1 holds an emulator's MAC address.
    let (bar, scratch) = (&rig.bus.bar, management::SCRATCH.at(7_usize).offset());
    for written in [0x5555_aaaa_0f0f_f0f0, !0x5555_aaaa_0f0f_f0f0, bar.read(scratch)] {
        bar.write(scratch, written);
        let read = bar.read(scratch);
        ensure!(read == written, "a scratch register was given {written:#x}, and reads {read:#x}");
    }
    let entry = (AddressContext::new().with_nta_root_ptr(0x1_2345).with_mem_size(0x6_789a))
        .with_mem_base(0xb_cdef)
        .with_idx_salt(0x5a);
    for (found, how) in rig.bring_up()?.echo_through_shadow(entry).iter().zip(["direct", "shadow"])
    {
        let (written, found) = (entry.words(), found.words());
        ensure!(
            found == written,
            "after a shadow write of {written:#x?}, a {how} read gives {found:#x?}"
        );
    }
    Ok(Verdict::pass("every block left reset; plain and shadow writes read back"))
}

pub(super) fn first_dma(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    let nic = rig.bring_up()?;
    let dma_failed = "no marker arrived in memory (see the kernel's log for IOMMU faults)";
    nic.wait_for_translations().context(dma_failed)?;
    nic.wait_for_inbound().context(dma_failed)?;
    let vector = nic.wait_with_interrupt()?;
    Ok(Verdict::pass(format!("both waits wrote their markers; vector {vector} fired")))
}

pub(super) fn board(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    let address = rig.bring_up()?.ask_board()?;
    let text = address.0.map(|byte| format!("{byte:02x}")).join(":");
    ensure!(
        address.0 != [0; 6] && address.0[0] & 1 == 0,
        "{text} cannot be a NIC's own MAC address"
    );
    let node = rig.bus.network.node_id().unwrap_or(address.node_id());
    rig.recorder.record(&Record::Node(node));
    Ok(Verdict::pass(format!("it answers, with MAC address {text}; the node id is {node}")))
}
