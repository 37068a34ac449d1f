//! `events`.

use std::io::Write;
use std::time::{Duration, Instant};

use agentrt_runtime::{Container, Status};
use anyhow::ensure;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::Globals;
use crate::output::Output;

const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Events {
    /// The time between figures, such as 5s or 200ms
    #[arg(long, default_value = "5s", value_parser = interval)]
    interval: Duration,
    /// Print the figures once, and exit
    #[arg(long)]
    stats: bool,
    container_id: String,
}

impl Events {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<()> {
        let id = &self.container_id;
        let container = Container::open(&globals.root(), id)?;
        ensure!(
            container.status() != Status::Stopped,
            agentrt_runtime::Error::NotRunning
        );
        let mut kills = container.oom_kills();
        let mut due = Instant::now();
        loop {
            let stopped = container.status() == Status::Stopped;
            if std::mem::replace(&mut kills, container.oom_kills()) < kills {
                writeln!(out, "{}", json!({"type": "oom", "id": id}))?;
            }
            if !stopped && Instant::now() >= due {
                writeln!(
                    out,
                    "{}",
                    json!({"type": "stats", "id": id, "data": figures(&container)?})
                )?;
                due = Instant::now() + self.interval;
            }
            if stopped || self.stats {
                return Ok(());
            }
            out.flush()?;
            std::thread::sleep(POLL.min(self.interval));
        }
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let interval = text
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(with_unit);
    interval
        .filter(|it| !it.is_zero() && it.as_secs() < 1 << 32)
        .ok_or("give a time above zero, such as 5s")
}

/// Under runc's names.
fn figures(container: &Container) -> anyhow::Result<Value> {
    let stats = container.stats()?;
    let usage = &stats.cpu.usage;
    let throttling = &stats.cpu.throttling;
    let [memory, swap] = [&stats.memory.memory, &stats.memory.memswap]
        .map(|it| json!({"limit": it.limit, "usage": it.usage, "max": it.max_usage, "failcnt": it.fail_count}));
    Ok(json!({
        "cpu": {
            "usage": {"total": usage.usage_total, "percpu": usage.per_core_usage_total, "kernel": usage.usage_kernel, "user": usage.usage_user},
            "throttling": {"periods": throttling.periods, "throttledPeriods": throttling.throttled_periods, "throttledTime": throttling.throttled_time},
        },
        "memory": {"cache": stats.memory.cache, "usage": memory, "swap": swap, "raw": stats.memory.stats},
        "pids": {"current": stats.pids.current, "limit": stats.pids.limit},
    }))
}
