//! `update`.

use std::path::PathBuf;

use agentrt_runtime::{Container, bundle};
use anyhow::ensure;
use clap::Args;
use serde_json::json;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Update {
    pub container_id: String,
    /// Read the limits as JSON from this file, or with - from the standard input, and from no flag
    #[arg(short, long, value_name = "FILE")]
    resources: Option<PathBuf>,
    /// The limit on memory, such as 64M; -1 is the profile's
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory: Option<i64>,
    /// The memory that is taken back last
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_reservation: Option<i64>,
    /// The limit on memory and swap together; -1 is none
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_swap: Option<i64>,
    /// The processor time in each period; -1 is no limit
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_quota: Option<i64>,
    /// The length of that period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_period: Option<u64>,
    /// How much unused quota may be saved up
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_burst: Option<u64>,
    /// The container's weight among others that want a processor
    #[arg(long, value_name = "WEIGHT")]
    cpu_share: Option<u64>,
    /// With 1, it runs only when no other wants to
    #[arg(long, value_name = "0|1")]
    cpu_idle: Option<i64>,
    /// The real-time quota
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_runtime: Option<i64>,
    /// The period of that
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_period: Option<u64>,
    /// The processors that it may use, such as 0-3,7
    #[arg(long, value_name = "LIST")]
    cpuset_cpus: Option<String>,
    /// The memory nodes that it may use
    #[arg(long, value_name = "LIST")]
    cpuset_mems: Option<String>,
    /// The limit on processes and threads; -1 is the profile's
    #[arg(long, value_name = "COUNT")]
    pids_limit: Option<i64>,
    /// The container's weight among others that want a disk
    #[arg(long, value_name = "WEIGHT")]
    blkio_weight: Option<u16>,
    /// Accepted as runc does, and without effect
    #[arg(long, hide = true, alias = "kernel-memory-tcp")]
    kernel_memory: Option<String>,
    #[arg(long, hide = true)]
    l3_cache_schema: Option<String>,
    #[arg(long, hide = true)]
    mem_bw_schema: Option<String>,
}

/// To runc every unit is binary, `MB` too.
fn bytes(text: &str) -> Result<i64, &'static str> {
    if text == "-1" {
        return Ok(-1);
    }
    let size = parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok();
    size.and_then(|it| it.try_into().ok())
        .ok_or("write a size such as 64M, or -1")
}

pub fn run(container: &Container, flags: Update) -> anyhow::Result<()> {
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
                "burst": flags.cpu_burst, "idle": flags.cpu_idle,
                "realtimeRuntime": flags.cpu_rt_runtime, "realtimePeriod": flags.cpu_rt_period,
                "cpus": flags.cpuset_cpus, "mems": flags.cpuset_mems,
            },
            "pids": flags.pids_limit.filter(|it| *it != 0).map(|limit| json!({"limit": limit})),
            "blockIO": flags.blkio_weight.map(|weight| json!({"weight": weight})),
        }))?,
    };
    Ok(container.update(resources)?)
}
