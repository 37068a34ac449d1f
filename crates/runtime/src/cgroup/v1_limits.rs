//! The limits that nearly every container has, under cgroup v1. libcgroups would read the whole
//! mount table for each of twelve controllers first, and that grows with the containers on the host.
//! Also the two settings that it gets wrong there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use agentrt_linux::Context;
use agentrt_linux::cgroup::Cgroup;
use oci_spec::runtime::LinuxResources;

/// What libcgroups allows in every container: making nodes; null, zero, full, random, urandom; tty,
/// console, ptmx, the terminals; tun, for which the container has no node.
const STANDARD_DEVICES: [&str; 12] = [
    "c *:* m",
    "b *:* m",
    "c 1:3 rwm",
    "c 1:5 rwm",
    "c 1:7 rwm",
    "c 1:8 rwm",
    "c 1:9 rwm",
    "c 5:0 rwm",
    "c 5:1 rwm",
    "c 5:2 rwm",
    "c 136:* rwm",
    "c 10:200 rwm",
];

/// Files, each with the values to write to it.
pub(super) struct Writes(Vec<(PathBuf, Vec<String>)>);

/// `None` if `resources` ask for anything else, which is then all left to libcgroups.
pub(super) fn plan(cgroup: &Cgroup, resources: &LinuxResources) -> Option<Writes> {
    let mut rest = resources.clone();
    let denies_all = matches!(rest.devices_mut().take()?.as_slice(), [only] if !only.allow() && only.to_string() == "a *:* rwm");
    let pids = rest.pids_mut().take()?.limit();
    let mut memory = rest.memory_mut().take()?;
    let bytes = memory.limit()?;
    let with_swap = memory.swap()?;
    memory
        .set_limit(None)
        .set_swap(None)
        .set_disable_oom_killer(None);
    let mut cpu = rest.cpu_mut().take().unwrap_or_default();
    let shares = cpu.shares().filter(|shares| *shares != 0);
    cpu.set_shares(None);
    let mut block_io = rest.block_io_mut().take().unwrap_or_default();
    block_io.set_weight(block_io.weight().filter(|weight| *weight != 0));
    let is_usual = matches!(cgroup, Cgroup::V1(_))
        && denies_all
        && pids > 0
        && bytes > 0
        && with_swap >= bytes
        && (memory, cpu, block_io, rest) == Default::default();

    let mut files = vec![
        ("memory.limit_in_bytes", vec![bytes.to_string()]),
        ("memory.memsw.limit_in_bytes", vec![with_swap.to_string()]),
        // A new cgroup inherits a disabled OOM killer.
        ("memory.oom_control", vec!["0".into()]),
        ("pids.max", vec![pids.to_string()]),
        ("devices.deny", vec!["a".into()]),
        ("devices.allow", STANDARD_DEVICES.map(Into::into).into()),
    ];
    files.extend(shares.map(|shares| ("cpu.shares", vec![shares.to_string()])));
    let locate = |(file, values): (&str, _)| {
        Some((
            cgroup.directory(file.split('.').next()?)?.join(file),
            values,
        ))
    };
    let writes = files.into_iter().map(locate).collect::<Option<_>>();
    writes.filter(|_| is_usual).map(Writes)
}

/// The kernel refuses a quota that is a larger share of its period than the parent has. libcgroups writes
/// the period first, so a shorter one would be refused beside the old quota.
pub(super) fn make_way_for_period(cgroup: &Cgroup, resources: &LinuxResources) {
    if let Some((cpu, directory)) = resources.cpu().as_ref().zip(cgroup.directory("cpu"))
        && let Some((quota, period)) = cpu.quota().zip(cpu.period())
        && fs::write(directory.join("cpu.cfs_period_us"), period.to_string()).is_err()
    {
        // If this fails too, libcgroups says why.
        let _ = fs::write(directory.join("cpu.cfs_quota_us"), quota.to_string());
    }
}

/// libcgroups passes over a burst that comes with no other setting of the processor.
pub(super) fn set_burst(cgroup: &Cgroup, resources: &LinuxResources) -> super::Result<()> {
    let burst = resources.cpu().as_ref().and_then(|it| it.burst());
    if let Some((burst, directory)) = burst.zip(cgroup.directory("cpu")) {
        let file = directory.join("cpu.cfs_burst_us");
        fs::write(&file, burst.to_string()).at("write", &file)?;
    }
    Ok(())
}

impl Writes {
    pub fn perform(self) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, values)| {
            let mut file = File::options().write(true).open(path)?;
            values
                .iter()
                .try_for_each(|it| file.write_all(it.as_bytes()))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_planned(more: Value) -> bool {
        let mut resources = json!({
            "devices": [{"allow": false, "access": "rwm"}],
            "memory": {"limit": 1 << 30, "swap": 1 << 30, "disableOOMKiller": false},
            "pids": {"limit": 9},
        });
        for (key, value) in more.as_object().unwrap() {
            resources[key] = value.clone();
        }
        let controllers = ["cpu", "devices", "memory", "pids"].map(|it| (it.into(), it.into()));
        let cgroup = Cgroup::V1(controllers.into());
        plan(&cgroup, &serde_json::from_value(resources).unwrap()).is_some()
    }

    #[test]
    fn no_other_limit_is_passed_over() {
        assert!(is_planned(json!({})));
        assert!(is_planned(
            json!({"cpu": {"shares": 2}, "blockIO": {"weight": 0}})
        ));
        for more in [
            json!({"cpu": {"quota": 5000}}),
            json!({"cpu": {"cpus": "0"}}),
            json!({"memory": {"limit": 1, "swap": 1, "swappiness": 0}}),
            json!({"memory": {"limit": 1, "swap": -1}}),
            json!({"blockIO": {"weight": 10}}),
            json!({"hugepageLimits": [{"pageSize": "2MB", "limit": 0}]}),
            json!({"devices": [{"allow": true, "access": "rwm"}]}),
        ] {
            assert!(!is_planned(more.clone()), "{more}");
        }
    }
}
