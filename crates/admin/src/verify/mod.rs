//! Whether the walls stand. The same probe runs three times: on the host as the control, as a
//! container's first process, and as an exec in it.

mod decoys;
mod image;
mod probe;
mod probes;
mod runner;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use agentrt_backend::Wall;
use agentrt_policy::Profile;
use agentrt_protocol::helper::Transcript;
use agentrt_runtime::Settings;
use anyhow::{Context, bail, ensure};
use serde::Serialize;

use decoys::Decoys;
use probe::Order;
pub use probe::run as probe;
use runner::{DEADLINE_SECONDS, Runner};

pub struct Verdicts {
    pub walls: Vec<Verdict>,
    pub has_tried_the_deadline: bool,
}

/// One wall, as `verify --json` prints it.
#[derive(Serialize)]
pub struct Verdict {
    wall: Wall,
    /// The number of the README's promise that it keeps.
    promise: u8,
    result: Outcome,
    control: Attempt,
    run: Attempt,
    exec: Attempt,
    /// What the probe tries to do.
    probe: &'static str,
}

/// How a probe fared against a wall.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Attempt {
    Succeeded,
    Failed,
    #[serde(rename = "-")]
    NotMade,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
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

impl Verdicts {
    /// Their names.
    pub fn walls_with(&self, outcome: Outcome) -> Vec<String> {
        let walls = self.walls.iter().filter(|it| it.result == outcome);
        walls.map(|it| it.wall.to_string()).collect()
    }
}

/// Without an `engine`, this runs bundles, for which the caller must be root, if only of a user
/// namespace. `runtime` is the one to try in place of agentrt.
pub fn verify(
    engine: Option<&str>,
    runtime: Option<&str>,
    settings: &Settings,
) -> anyhow::Result<Verdicts> {
    let profile = crate::profiles::flagged(settings, None)?;
    let decoys = Decoys::new(&profile).context("cannot make the decoys")?;
    let runner = Runner::new(
        engine,
        runtime,
        profile.network.ports.is_empty(),
        &decoys,
        settings,
    )?;
    let breaches = try_walls(&runner, &decoys)?;

    let mut walls = Vec::new();
    for (wall, promise, probe) in probes::ALL {
        if !is_promised(wall, &profile, &decoys) {
            continue;
        }
        let attempt = |breached: &[Wall]| {
            if breached.contains(&wall) {
                Attempt::Succeeded
            } else {
                Attempt::Failed
            }
        };
        let control = attempt(&breaches.control);
        let run = attempt(&breaches.run);
        let exec = if wall == Wall::Deadline {
            Attempt::NotMade
        } else {
            attempt(&breaches.exec)
        };
        let result = if [run, exec].contains(&Attempt::Succeeded) {
            Outcome::Missing
        } else if control == Attempt::Succeeded {
            Outcome::Holds
        } else {
            Outcome::Unproven
        };
        walls.push(Verdict {
            wall,
            promise,
            result,
            control,
            run,
            exec,
            probe,
        });
    }
    Ok(Verdicts {
        walls,
        has_tried_the_deadline: runner.can_annotate,
    })
}

pub(crate) struct Exercise {
    /// What was run, in words.
    pub what: String,
    /// Whether a program with this host's C library can tell a terminal there.
    pub has_terminals: bool,
}

/// For `doctor`: has a container, and several execs in it, each run some programs.
pub(crate) fn exercise(profile: &Profile, settings: &Settings) -> anyhow::Result<Exercise> {
    const EXECS: u32 = 3;
    const PROGRAMS: u32 = 8;
    let decoys = Decoys::new(profile).context("cannot make the decoys")?;
    let runner = Runner::new(None, None, false, &decoys, settings)?;
    let order = serde_json::to_string(&Order::Repeat(PROGRAMS))?;
    let errors = agentrt_linux::child::memory_file(b"")?;
    let run = |mut command: Command| {
        command.stderr(errors.try_clone()?);
        let mut probe = Probe::start(command)?;
        let Ok(answer) = probe.first_line() else {
            let failure = format!("a trial ended with {}", probe.child.wait()?);
            bail!(Transcript::from(errors.try_clone()?).explain(&failure));
        };
        Ok((probe, answer == "true"))
    };
    let (_container, has_terminals) = run(runner.run(&order, false)?)?;
    for _ in 0..EXECS {
        run(runner.exec(&order)?)?;
    }
    Ok(Exercise {
        what: format!("a container and {EXECS} execs, with {PROGRAMS} programs in each"),
        has_terminals,
    })
}

fn is_promised(wall: Wall, profile: &Profile, decoys: &Decoys) -> bool {
    match wall {
        Wall::ReadOnlyImage => {
            profile.process.pretend_root.is_none()
                && !profile.filesystem.writable.iter().any(|it| it == "/")
        }
        Wall::HiddenFiles => decoys.has_hidden_file(),
        _ => agentrt_backend::chosen(profile.isolation).gives(wall),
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
        // This closes its standard input first. What the probe had to say is known by now.
        let _ = self.child.wait();
    }
}
