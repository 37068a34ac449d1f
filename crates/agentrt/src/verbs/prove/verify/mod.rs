//! `verify`. The same probe runs three times: on the host as the control, as a container's first
//! process, and as an exec in it.

mod decoys;
mod image;
pub mod probe;
mod runner;
mod walls;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use agentrt_policy::Profile;
use anyhow::{Context, bail, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::cli::Globals;
use crate::verbs::audit::output::{Output, Tone};
use decoys::Decoys;
use probe::Order;
use runner::{DEADLINE_SECONDS, Runner};
use walls::Wall;

#[derive(Args)]
pub struct Verify {
    /// Go through this engine, as it is set up
    #[arg(long, value_parser = ["docker", "podman"])]
    engine: Option<String>,
    /// Try this runtime instead: a program such as runc, or a name that the engine knows
    #[arg(long, value_name = "NAME|PATH")]
    runtime: Option<String>,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Holds,
    Missing,
    /// The probe failed inside, but so did its control; or it could not be run.
    Unproven,
}

/// The walls that each probe got past.
struct Breaches {
    control: Vec<Wall>,
    run: Vec<Wall>,
    exec: Vec<Wall>,
}

impl Verify {
    pub fn run(self, globals: &Globals, out: &mut Output) -> anyhow::Result<ExitCode> {
        if self.engine.is_none() {
            agentrt_runtime::sandbox::become_root()?;
        }
        let profile = super::profile(globals)?;
        let decoys = Decoys::new(&profile).context("cannot make the decoys")?;
        let runner = Runner::new(
            self.engine.as_deref(),
            self.runtime.as_deref(),
            profile.network.ports.is_empty(),
            &decoys,
            globals,
        )?;
        let breaches = try_walls(&runner, &decoys)?;

        let mut rows = Vec::new();
        for (wall, promise, probe) in walls::ALL
            .into_iter()
            .filter(|it| is_promised(it.0, &profile, &decoys))
        {
            let [control, run, exec] =
                [&breaches.control, &breaches.run, &breaches.exec].map(|it| it.contains(&wall));
            let outcome = match (run || exec, control) {
                (true, _) => Outcome::Missing,
                (false, true) => Outcome::Holds,
                (false, false) => Outcome::Unproven,
            };
            let passed = |passed| if passed { "succeeded" } else { "failed" };
            let exec = if wall == Wall::Deadline {
                "-"
            } else {
                passed(exec)
            };
            let row = json!({"wall": wall, "promise": promise, "result": outcome, "control": passed(control), "run": passed(run), "exec": exec, "probe": probe});
            rows.push((outcome, row));
        }
        let named = |wanted| {
            rows.iter()
                .filter(|it| it.0 == wanted)
                .filter_map(|it| it.1["wall"].as_str())
                .collect::<Vec<_>>()
        };
        let (missing, unproven) = (named(Outcome::Missing), named(Outcome::Unproven));
        if self.json {
            let walls: Vec<_> = rows.iter().map(|it| &it.1).collect();
            writeln!(
                out,
                "{}",
                json!({"v": 1, "ok": missing.is_empty(), "missing": missing, "walls": walls})
            )?;
        } else {
            let keys = ["wall", "result", "control", "run", "exec", "probe"];
            let cells: Vec<_> = rows
                .iter()
                .map(|it| keys.map(|key| it.1[key].as_str().unwrap_or_default().into()))
                .collect();
            out.table(
                [
                    "WALL",
                    "RESULT",
                    "CONTROL",
                    "IN RUN",
                    "IN EXEC",
                    "THE PROBE TRIES TO",
                ],
                &cells,
            )?;
            let (tone, verdict) = match (&missing[..], &unproven[..]) {
                ([], []) => (Tone::Good, format!("All {} walls hold.", rows.len())),
                ([], _) => (
                    Tone::Warning,
                    format!(
                        "No wall was passed. Without a control that worked: {}.",
                        unproven.join(", ")
                    ),
                ),
                _ => (Tone::Bad, format!("Missing: {}.", missing.join(", "))),
            };
            let verdict = out.paint(tone, &verdict);
            writeln!(out, "\n{verdict}")?;
        }
        if !runner.can_annotate {
            out.note("the deadline was not tried: only Docker 24 and later can pass a short one");
        }
        Ok(if missing.is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

fn is_promised(wall: Wall, profile: &Profile, decoys: &Decoys) -> bool {
    match wall {
        Wall::ReadOnlyImage => !profile.filesystem.writable.iter().any(|it| it == "/"),
        Wall::HiddenFiles => decoys.has_hidden_file(),
        _ => true,
    }
}

fn try_walls(runner: &Runner<'_>, decoys: &Decoys) -> anyhow::Result<Breaches> {
    let on_host = |order: &str| {
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["probe", "--", order])
            .envs(decoys.variables.iter().cloned());
        Ok(command)
    };
    let try_in = |place, command: &dyn Fn(&str) -> anyhow::Result<Command>| {
        let targets = decoys.targets(place)?;
        let mut probe = Probe::start(command(&serde_json::to_string(&Order::Try(
            targets.clone().into(),
        ))?)?)?;
        let line = probe.first_line()?;
        let claimed: Vec<Wall> =
            serde_json::from_str(&line).with_context(|| format!("the probe said {line:?}"))?;
        anyhow::Ok(([claimed, decoys.evidence(&targets)].concat(), probe))
    };
    let control = try_in("control", &on_host)?.0;
    // The container lives until this probe is dropped.
    let (run, first) = try_in("run", &|order| runner.run(order, false))?;
    let exec = try_in("exec", &|order| runner.exec(order))?.0;
    drop(first);
    let mut breaches = Breaches { control, run, exec };

    if runner.can_annotate {
        let order =
            serde_json::to_string(&Order::Outlive(Duration::from_secs(DEADLINE_SECONDS + 2)))?;
        let probes = [
            Probe::start(on_host(&order)?)?,
            Probe::start(runner.run(&order, true)?)?,
        ];
        for (mut probe, breached) in probes
            .into_iter()
            .zip([&mut breaches.control, &mut breaches.run])
        {
            // On a slow machine the deadline can come before the first line.
            let lines: Vec<_> = (&mut probe.output).lines().collect::<Result<_, _>>()?;
            let was_killed = probe.child.wait()?.code() == Some(137);
            ensure!(
                was_killed || lines.iter().any(|line| line == probe::STARTED),
                "the deadline's probe did not start"
            );
            breached.extend(
                lines
                    .iter()
                    .any(|line| line == probe::OUTLIVED)
                    .then_some(Wall::Deadline),
            );
        }
    }
    Ok(breaches)
}

/// Dropping it tells the probe to clean up, and waits for it.
struct Probe {
    child: Child,
    output: BufReader<std::process::ChildStdout>,
}

impl Probe {
    fn start(mut command: Command) -> anyhow::Result<Self> {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            started.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let output = BufReader::new(child.stdout.take().context("the probe has no output")?);
        Ok(Self { child, output })
    }

    fn first_line(&mut self) -> anyhow::Result<String> {
        match (&mut self.output).lines().next() {
            Some(line) => Ok(line?),
            None => bail!(
                "the probe did not run, so nothing is verified; see the message above, and `agentrt doctor`"
            ),
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.child.wait();
    }
}
