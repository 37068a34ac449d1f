//! `update`.

use agentrt_runtime::{Container, bundle};
use anyhow::ensure;
use serde_json::json;

pub fn run(container: &Container, flags: liboci_cli::Update) -> anyhow::Result<()> {
    ensure!(
        flags.l3_cache_schema.is_none() && flags.mem_bw_schema.is_none(),
        "Intel RDT is not supported; leave its flags out"
    );
    let resources = match &flags.resources {
        Some(path) => bundle::read_resources(path)?,
        None => serde_json::from_value(json!({
            "memory": {"limit": flags.memory, "reservation": flags.memory_reservation, "swap": flags.memory_swap},
            "cpu": {
                "shares": flags.cpu_share, "quota": flags.cpu_quota, "period": flags.cpu_period,
                "realtimeRuntime": flags.cpu_rt_runtime, "realtimePeriod": flags.cpu_rt_period,
                "cpus": flags.cpuset_cpus, "mems": flags.cpuset_mems,
            },
            "pids": flags.pids_limit.map(|limit| json!({"limit": limit})),
            "blockIO": flags.blkio_weight.map(|weight| json!({"weight": weight})),
        }))?,
    };
    Ok(container.update(resources)?)
}
