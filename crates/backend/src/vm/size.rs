//! How large a machine fits into a container's limits.

use std::num::NonZero;

use agentrt_linux::cpus;
use oci_spec::runtime::LinuxCpu;
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
/// What QEMU, virtiofsd and the attendants need on the host, whatever the machine's size.
const MONITORS_MIB: u64 = 96;
/// Each processor is a thread on the host, and lengthens the boot.
const MOST_PROCESSORS: u64 = 64;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Size {
    pub memory_mib: u64,
    /// For the code that an emulator has translated.
    pub translations_mib: u64,
    pub processors: u64,
}

impl Size {
    /// A guest fills all its memory with caches in the end, and the host must not kill QEMU for that. `available` are
    /// the host's processors.
    pub fn within(memory: u64, cpu: Option<&LinuxCpu>, available: u64, is_emulated: bool) -> Self {
        let limit = memory / MIB;
        let translations_mib = if is_emulated {
            (limit / 16).clamp(32, 256)
        } else {
            0
        };
        // The share is for the host's page tables, and for what its kernel knows of the guest's files.
        let hosts = MONITORS_MIB + translations_mib + limit / 32;
        let limits = cpu.into_iter().flat_map(|cpu| [by_quota(cpu), by_set(cpu)]);
        Self {
            memory_mib: limit.saturating_sub(hosts),
            translations_mib,
            processors: limits
                .flatten()
                .fold(available.min(MOST_PROCESSORS), u64::min),
        }
    }
}

fn by_quota(cpu: &LinuxCpu) -> Option<u64> {
    let quota = NonZero::new(u64::try_from(cpu.quota()?).ok()?)?;
    let period = cpu.period().filter(|it| *it > 0).unwrap_or(100_000);
    Some(quota.get().div_ceil(period))
}

/// A list that cannot be read is left for the kernel to refuse.
fn by_set(cpu: &LinuxCpu) -> Option<u64> {
    Some(cpus::parse(cpu.cpus().as_ref()?)?.count().into())
}

#[test]
fn the_machine_follows_the_limits() {
    let processors = |cpu| {
        let cpu = serde_json::from_value(cpu).unwrap();
        Size::within(1 << 30, Some(&cpu), 8, false).processors
    };
    assert_eq!(processors(serde_json::json!({"quota": -1, "cpus": ""})), 8);
    assert_eq!(processors(serde_json::json!({"quota": 1000})), 1);
    assert_eq!(
        processors(serde_json::json!({"quota": 25, "period": 10})),
        3
    );
    assert_eq!(processors(serde_json::json!({"cpus": "0-2,7"})), 4);
    assert_eq!(processors(serde_json::json!({"cpus": "0-99"})), 8);
    assert_eq!(Size::within(4 << 30, None, 8, false).memory_mib, 3872);
    assert_eq!(Size::within(4 << 30, None, 8, true).memory_mib, 3616);
}
