//! Limits in a scope of systemd's. As runc does, this tells systemd, which writes its own idea of them
//! at each reload, and then writes the files, since systemd has no property for some.

use std::fs;
use std::path::Path;
use std::process::Command;

use agentrt_linux::cgroup::ROOT;
use agentrt_linux::{Context, Error};
use libcgroups::common::AnyCgroupManager;
use oci_spec::runtime::{LinuxCpu, LinuxResources};

use super::{Result, apply};

/// Each file, with systemd's name for it.
const CPUSETS: [(&str, &str); 2] = [
    ("cpuset.cpus", "AllowedCPUs"),
    ("cpuset.mems", "AllowedMemoryNodes"),
];
const DEFAULT_PERIOD: u64 = 100_000;

pub(super) fn limit(
    systemd: &AnyCgroupManager,
    directory: &Path,
    resources: &LinuxResources,
) -> Result<()> {
    let bandwidth = fs::read_to_string(directory.join("cpu.max")).unwrap_or_default();
    let (properties, cpusets) = for_the_unit(resources, &bandwidth);
    apply(systemd, &properties)?;
    if !cpusets.is_empty() {
        set_properties(directory, &cpusets)?;
    }
    let relative = directory.strip_prefix(ROOT).unwrap_or(directory);
    let files = libcgroups::v2::manager::Manager::new(ROOT.into(), relative.into())
        .at("manage the cgroup", directory)?;
    apply(&AnyCgroupManager::V2(files), resources)
}

/// `resources` in a form that libcgroups 0.7 tells systemd rightly, and the properties that it cannot
/// tell. It takes a missing quota for "no limit", so that is filled in from `bandwidth`, the present `cpu.max`.
fn for_the_unit(resources: &LinuxResources, bandwidth: &str) -> (LinuxResources, Vec<String>) {
    let mut resources = resources.clone();
    let mut cpu = resources.cpu_mut().take().unwrap_or_default();
    let mut cpusets = Vec::new();
    for ((file, property), asked) in CPUSETS.into_iter().zip([cpu.cpus(), cpu.mems()]) {
        let unified = resources
            .unified_mut()
            .as_mut()
            .and_then(|it| it.remove(file));
        let list = unified.or(asked.clone()).filter(|list| !list.is_empty());
        cpusets.extend(list.map(|list| format!("{property}={list}")));
    }
    cpu.set_cpus(None).set_mems(None);
    if cpu != LinuxCpu::default() {
        let (old_quota, old_period) = bandwidth.trim().split_once(' ').unwrap_or_default();
        let period = cpu
            .period()
            .filter(|it| *it != 0)
            .or(old_period.parse().ok())
            .unwrap_or(DEFAULT_PERIOD);
        let quota = cpu.quota().filter(|it| *it != 0).or(old_quota.parse().ok());
        // systemd stores whole percents, and would round a small quota down to none.
        let percent = |quota: u64| quota.saturating_mul(100).div_ceil(period);
        let rounded = quota
            .and_then(|it| u64::try_from(it).ok())
            .map(|it| percent(it).saturating_mul(period).div_ceil(100));
        cpu.set_period(Some(period))
            .set_quota(rounded.and_then(|it| it.try_into().ok()));
        resources.set_cpu(Some(cpu));
    }
    (resources, cpusets)
}

fn set_properties(directory: &Path, properties: &[String]) -> Result<()> {
    let is_a_users = directory
        .iter()
        .any(|name| name.as_encoded_bytes().starts_with(b"user@"));
    let mut systemctl = Command::new("systemctl");
    systemctl
        .args(is_a_users.then_some("--user"))
        .args(["set-property", "--runtime", "--"]);
    let output = systemctl
        .args(directory.file_name())
        .args(properties)
        .output()
        .or_cannot("run systemctl")?;
    match output.status.success() {
        true => Ok(()),
        false => Err(Error::new(
            format_args!("set {}", properties.join(" and ")),
            String::from_utf8_lossy(&output.stderr).trim(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn told(resources: Value, bandwidth: &str) -> (Value, Vec<String>) {
        let (told, cpusets) = for_the_unit(&serde_json::from_value(resources).unwrap(), bandwidth);
        (json!(told.cpu()), cpusets)
    }

    #[test]
    fn an_update_never_lifts_a_quota_that_it_does_not_name() {
        let half = "50000 100000\n";
        assert_eq!(told(json!({"cpu": {}}), half).0, Value::Null);
        assert_eq!(
            told(json!({"cpu": {"shares": 2}}), half).0,
            json!({"shares": 2, "quota": 50000, "period": 100000})
        );
        assert_eq!(
            told(json!({"cpu": {"quota": 1234, "period": 0}}), "max 100000").0,
            json!({"quota": 2000, "period": 100000})
        );
        assert_eq!(
            told(json!({"cpu": {"quota": -1}}), half).0,
            json!({"period": 100000})
        );
        assert_eq!(
            told(json!({"cpu": {"cpus": "1"}}), half),
            (Value::Null, vec!["AllowedCPUs=1".into()])
        );
    }
}
