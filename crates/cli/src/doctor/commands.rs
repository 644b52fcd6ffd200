//! Shell commands for the user to run.

use huygens_vfio::discovery::{Nic, SystemTree, VFIO_DRIVER};

const GRUBBY: &str = "/usr/sbin/grubby";
const PROBE: &str = "/sys/bus/pci/drivers_probe";

/// `text` as one word that a shell does not expand and a terminal does not obey.
fn quote(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/:._-".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace(char::is_control, "?").replace('\'', r"'\''"))
}

/// Writes one line to one of the kernel's files.
pub(super) fn write(line: &str, path: &str) -> String {
    format!("echo {} | sudo tee {}", quote(line), quote(path))
}

/// Adds `parameter` to the kernel's command line, on hosts that boot with GRUB.
pub(super) fn boot_with(tree: &SystemTree, parameter: &str) -> Vec<String> {
    let mut commands = if tree.locate(GRUBBY).exists() {
        vec![format!("sudo grubby --update-kernel=ALL --args={parameter}")]
    } else {
        let update = if tree.locate("/usr/sbin/update-grub").exists() {
            "sudo update-grub"
        } else {
            "sudo grub2-mkconfig -o /boot/grub2/grub.cfg"
        };
        let line = format!("GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX {parameter}\"");
        vec![format!("echo {} | sudo tee -a /etc/default/grub", quote(&line)), update.into()]
    };
    commands.push("sudo reboot".into());
    commands
}

/// It takes effect with the commands of [`boot_with`].
pub(super) fn remove_boot_parameter(tree: &SystemTree, parameter: &str) -> String {
    if tree.locate(GRUBBY).exists() {
        format!("sudo grubby --update-kernel=ALL --remove-args={parameter}")
    } else {
        format!(r"sudo sed -i 's/\b{parameter}\b//' /etc/default/grub")
    }
}

pub(super) fn bind(tree: &SystemTree, card: &Nic) -> Vec<String> {
    let address = card.pci_address().to_string();
    let path = |file| format!("/sys/bus/pci/devices/{address}/{file}");
    let mut commands = vec!["sudo modprobe vfio-pci".into()];
    // vfio-pci refuses a card that has virtual functions, and only their driver can remove them.
    if tree.value::<u16>(&path("sriov_numvfs")).is_some_and(|count| count > 0) {
        commands.push(write("0", &path("sriov_numvfs")));
    }
    commands.push(write(VFIO_DRIVER, &path("driver_override")));
    if card.driver().is_some() {
        commands.push(write(&address, &path("driver/unbind")));
    }
    commands.push(write(&address, PROBE));
    commands
}

pub(super) fn hand_back(card: &Nic) -> Vec<String> {
    let address = card.pci_address().to_string();
    vec![
        write("", &format!("/sys/bus/pci/devices/{address}/driver_override")),
        write(&address, "/sys/bus/pci/drivers/vfio-pci/unbind"),
        write(&address, PROBE),
    ]
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_back_as_it_was() {
        for text in ["", "0000:41:00.0", "a b", "it's", "$(echo x)", "`echo x`", "a;echo x", "*"] {
            let script = format!("printf '[%s]' {}", quote(text));
            let output = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{text}]"));
        }
        assert_eq!(quote("a\n\u{1b}b"), "'a??b'");
    }
}
