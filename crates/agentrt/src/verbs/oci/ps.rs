//! `ps`.

use std::io::Write;
use std::process::Command;

use agentrt_runtime::Container;
use agentrt_session::text;
use anyhow::{Context, bail, ensure};

use crate::output::Output;

pub fn run(
    container: &Container,
    arguments: &liboci_cli::Ps,
    out: &mut Output,
) -> anyhow::Result<()> {
    let pids = container.pids()?;
    match arguments.format.as_str() {
        "json" => Ok(writeln!(out, "{}", serde_json::json!(pids))?),
        "table" => table(&pids, &arguments.ps_options, out),
        other => bail!("there is no format {other:?}; use table or json"),
    }
}

/// The host's `ps`, cut down to the container's processes.
fn table(pids: &[i32], options: &[String], out: &mut Output) -> anyhow::Result<()> {
    let default = ["-ef".into()];
    let output = Command::new("ps")
        .args(if options.is_empty() {
            &default
        } else {
            options
        })
        .output();
    let output = output.context("cannot run ps; install it, or pass --format json")?;
    ensure!(
        output.status.success(),
        "ps failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let output = String::from_utf8_lossy(&output.stdout);
    let mut lines = output.lines();
    let heading = lines.next().unwrap_or_default();
    let column = heading
        .split_whitespace()
        .position(|title| title == "PID")
        .context("ps shows no PID column")?;
    let pid = |line: &str| line.split_whitespace().nth(column)?.parse().ok();
    let rows = lines.filter(|line| pid(line).is_some_and(|pid| pids.contains(&pid)));
    Ok([heading]
        .into_iter()
        .chain(rows)
        .try_for_each(|line| writeln!(out, "{}", text::plain(line)))?)
}
