//! The isolation `vm` against a bare boot of its kernel. Both are emulated, as the lab has no KVM.

use std::fs;
use std::process::{Command, Stdio};

use agentrt_integration::{Scratch, sh};

use crate::lifecycle::{call, life};
use crate::{Row, as_docker_would, milliseconds};

const OURS: &str = "agentrt-vm";
/// An initramfs whose init only ends the machine.
const BARE_INITRAMFS: &str = "cp /opt/lab/busybox/root/bin/busybox .; cp busybox reboot; echo reboot | ./busybox cpio -o -H newc >initramfs";
/// Those of QEMU's flags that have a value, and give the guest something of agentrt's.
const DEVICES: [&str; 3] = ["-chardev", "-device", "-netdev"];

pub fn costs() {
    let files = Scratch::new();
    sh(BARE_INITRAMFS).dir(&files).ok();
    let flags = qemus_flags();
    let bundle = as_docker_would(OURS, &["/bin/true"]);
    let ours = || life(OURS, &bundle);
    for (peer, is_tuned) in [
        ("a bare boot", false),
        ("a bare boot with agentrt's flags", true),
    ] {
        let theirs = || bare_boot(&flags, &files, is_tuned);
        let sides: [&dyn Fn() -> f64; 2] = [&ours, &theirs];
        let row = Row {
            work: "VM: create, start, exit, delete",
            peer,
            unit: "ms",
            rounds: 7,
        };
        row.compare(sides.each_ref(), |side| side());
    }
}

/// As a running container has them, so that both sides have the same memory and processors.
fn qemus_flags() -> Vec<String> {
    let bundle = as_docker_would(OURS, &["sleep", "3600"]);
    call(OURS, &bundle, &["create", &bundle.id]);
    let line = fs::read_to_string(format!("/proc/{}/cmdline", sh("pgrep ^qemu").ok())).unwrap();
    call(OURS, &bundle, &["delete", "--force", &bundle.id]);
    line.split_terminator('\0').map(String::from).collect()
}

/// Unless it `is_tuned`, the processor and the kernel's command line are as anyone would write them. In milliseconds.
fn bare_boot(flags: &[String], files: &Scratch, is_tuned: bool) -> f64 {
    let mut qemu = Command::new(&flags[0]);
    let mut words = flags[1..].iter();
    while let Some(flag) = words.next() {
        if flag.starts_with("-no") {
            qemu.arg(flag);
            continue;
        }
        let ours = words.next().unwrap();
        let value = match flag.as_str() {
            flag if DEVICES.contains(&flag) => continue,
            "-kernel" => sh("ls /boot/vmlinuz-*").ok(),
            "-initrd" => files.join("initramfs").display().to_string(),
            "-cpu" if !is_tuned => "max".into(),
            "-append" => {
                let is_kept = |word: &&str| {
                    is_tuned
                        || ["console=", "quiet", "panic=", "reboot=", "tsc"]
                            .iter()
                            .any(|it| word.starts_with(it))
                };
                let words = ours
                    .split(' ')
                    .take_while(|word| !word.starts_with("rdinit="));
                Vec::from_iter(words.filter(is_kept)).join(" ") + " rdinit=/reboot -- -f"
            }
            _ => ours.clone(),
        };
        qemu.args([flag, &value]);
    }
    let mut console = Vec::new();
    let time = milliseconds(|| console = qemu.stdin(Stdio::null()).output().unwrap().stdout);
    let console = String::from_utf8_lossy(&console);
    assert!(console.contains("reboot: Restarting system"), "{console}");
    time
}
