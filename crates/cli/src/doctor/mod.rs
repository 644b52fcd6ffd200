//! `huygens doctor`: whether this host can lend a card to a process, and what to change if not.
//!
//! It changes nothing, and opens no device: opening a card would reset it.

mod card;
mod commands;
mod finding;
mod host;
mod probes;

use std::env;
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use finding::{Check, Status};
use huygens_backend::DEVICE_VARIABLE;
use huygens_vfio::discovery::{self, Nic, PciAddress, SystemTree};
use probes::Probes;
use serde_json::{Value, json};

use crate::input::bad_input;
use crate::{Common, output};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The folder that holds sys, proc and dev
    #[arg(long, hide = true, default_value = "/")]
    root: PathBuf,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let tree = SystemTree::at(&arguments.root);
    let cards = chosen_cards(common, discovery::from_sysfs(&tree)?)?;
    let probes = Probes::OF_THIS_PROCESS;
    let mut checks = card::checks(&tree, &probes, &cards);
    checks.extend(host::checks(&tree, &probes, !cards.is_empty()));
    let printed = output::result(
        common,
        || as_json(&tree, &checks, &cards),
        || as_text(&tree, &checks, &cards),
    );
    // The status tells of a failed check even if nobody read about it.
    let failed = checks.iter().filter(|check| check.finding.status == Status::Fail).count();
    ensure!(failed == 0, "{failed} of {} checks failed; each has its fix below it", checks.len());
    printed
}

/// The card that the device's name picks, or else every physical function.
fn chosen_cards(common: &Common, mut nics: Vec<Nic>) -> anyhow::Result<Vec<Nic>> {
    nics.retain(|nic| !nic.is_virtual_function());
    let name = common.device.clone().or_else(|| env::var(DEVICE_VARIABLE).ok());
    let name = name.unwrap_or_default().trim().to_ascii_lowercase();
    let Some(address) = name.strip_prefix("vfio:") else {
        common.device()?;
        return Ok(nics);
    };
    let address: PciAddress = address.parse().map_err(|error| bad_input!("{error}"))?;
    nics.retain(|nic| nic.pci_address() == address);
    ensure!(
        !nics.is_empty(),
        bad_input!("{address} is not a Cassini's physical function; `huygens devices` lists them")
    );
    Ok(nics)
}

fn as_json(tree: &SystemTree, checks: &[Check], cards: &[Nic]) -> Value {
    let check = |Check { name, card, finding }: &Check| {
        json!({
            "name": name,
            "pci_address": card.map(|address| address.to_string()),
            "status": finding.status.name(),
            "detail": finding.detail,
            "fix": finding.fix,
        })
    };
    let card = |card: &Nic| {
        json!({
            "pci_address": card.pci_address().to_string(),
            "bind": commands::bind(tree, card),
            "hand_back": commands::hand_back(card),
        })
    };
    json!({
        "checks": checks.iter().map(check).collect::<Value>(),
        "cards": cards.iter().map(card).collect::<Value>(),
    })
}

fn as_text(tree: &SystemTree, checks: &[Check], cards: &[Nic]) -> Vec<String> {
    let indent = |command: &String| format!("        {command}");
    let mut lines = Vec::new();
    for Check { name, card, finding } in checks {
        let card = card.map(|address| format!("{address}: ")).unwrap_or_default();
        lines.push(format!("{}  {name:<14} {card}{}", finding.status.name(), finding.detail));
        lines.extend(finding.fix.iter().map(indent));
    }
    if cards.is_empty() {
        lines.push(
            "\nNo Cassini card on this host. The device `sim`, the default, needs none.".into(),
        );
    }
    for card in cards {
        let address = card.pci_address();
        lines
            .push(format!("\nTo bind {address}, which resets it and takes its network link down:"));
        lines.extend(commands::bind(tree, card).iter().map(indent));
        lines.push("To hand it back:".into());
        lines.extend(commands::hand_back(card).iter().map(indent));
    }
    lines
}
