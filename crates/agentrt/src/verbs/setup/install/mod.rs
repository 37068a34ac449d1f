//! `agentrt install` and `agentrt uninstall`. Each engine's module edits text, and `file` stores it.

mod containerd;
mod docker;
mod file;
mod podman;
mod tables;

use std::env;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agentrt_policy::{Kind, Library};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, ValueEnum};

use self::file::ConfigFile;
use crate::cli::{Cli, Globals};
use crate::verbs::audit::output::Output;

/// The runtime's name in every engine.
const NAME: &str = "agentrt";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Engine {
    Docker,
    Containerd,
    Podman,
}

#[derive(Args)]
pub struct Target {
    engine: Engine,
    /// Show the change, and make none
    #[arg(long)]
    dry_run: bool,
    /// Edit this file in place of the engine's usual one, and reload nothing
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    target: Target,
    /// Make agentrt the engine's default runtime
    #[arg(long)]
    default: bool,
    /// Docker only: also add a runtime agentrt-NAME for each profile
    #[arg(long)]
    per_profile: bool,
    /// Where the engine finds agentrt [default: this program]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

/// What an engine is to be told.
struct Registration {
    binary: String,
    default: bool,
}

fn absolute(path: &Path) -> Result<String> {
    let text = std::path::absolute(path)?.into_os_string().into_string();
    text.ok().with_context(|| {
        format!(
            "{} is not UTF-8, as engines need; rename it",
            path.display()
        )
    })
}

impl Install {
    pub fn run(self, globals: &Globals, out: &mut Output) -> Result<ExitCode> {
        let binary = absolute(&self.binary.map_or_else(env::current_exe, Ok)?)?;
        let warning = self.target.check_binary(binary.as_ref())?;
        let registration = Registration {
            binary,
            default: self.default,
        };
        let flags = runtime_flags(globals, globals.profile.as_deref())?;
        let mut notes = Vec::new();
        let file = self.target.open()?;
        let edited = match self.target.engine {
            Engine::Docker => {
                let mut runtimes = vec![(NAME.to_owned(), flags)];
                let profiles = Library::new(&globals.config_dir()).list(Kind::Profile);
                for profile in profiles.iter().filter(|_| self.per_profile) {
                    let flags = runtime_flags(globals, Some(&profile.name))?;
                    runtimes.push((format!("{NAME}-{}", profile.name), flags));
                }
                docker::check_words(&runtimes)?;
                docker::install(file.text(), &registration, &runtimes)
            }
            _ if self.per_profile || !flags.is_empty() => bail!(
                "only Docker's configuration can hold agentrt's flags; put the settings in the \
                 profile `default` (for Kubernetes, `kubernetes`), or use Podman's --runtime-flag"
            ),
            Engine::Containerd => containerd::install(file.text(), &registration, &mut notes),
            Engine::Podman => podman::install(file.text(), &registration),
        };
        self.target.finish(&file, edited, out)?;
        notes
            .into_iter()
            .chain(warning.as_deref())
            .for_each(|note| out.note(note));
        Ok(ExitCode::SUCCESS)
    }
}

/// A warning, if someone other than root and the caller could replace `binary`.
pub fn replaceable(binary: &Path) -> Option<String> {
    let trusted = [0, rustix::process::geteuid().as_raw()];
    let is_open = |it: std::fs::Metadata| !trusted.contains(&it.uid()) || it.mode() & 0o1002 == 0o2;
    let open = binary
        .ancestors()
        .find(|path| path.metadata().is_ok_and(is_open))?;
    Some(format!(
        "another user can change {}, and so the program that the engine runs; install agentrt in /usr/local/bin",
        open.display()
    ))
}

/// The global flags, checked, as the engine must pass them from whatever directory it runs in.
fn runtime_flags(globals: &Globals, profile: Option<&str>) -> Result<Vec<String>> {
    super::profile::flagged(globals, profile)?;
    let mut flags = Vec::new();
    let mut add = |flag: &str, value: String| flags.extend([flag.into(), value]);
    match profile {
        Some(path) if Library::is_path(path) => add("--profile", absolute(path.as_ref())?),
        Some(name) => add("--profile", name.into()),
        None => {}
    }
    globals
        .allow
        .iter()
        .for_each(|rule| add("--allow", rule.clone()));
    for rule in &globals.end_to_end {
        add("--end-to-end", rule.clone());
    }
    globals
        .timeout
        .iter()
        .for_each(|timeout| add("--timeout", timeout.clone()));
    let usual = Cli::try_parse_from([NAME, "sessions"])?.globals;
    for (flag, directory, usual) in [
        ("--config-dir", globals.config_dir(), usual.config_dir()),
        ("--data-dir", globals.data_dir(), usual.data_dir()),
    ] {
        if directory != usual {
            add(flag, absolute(&directory)?);
        }
    }
    Ok(flags)
}

impl Target {
    pub fn uninstall(self, out: &mut Output) -> Result<ExitCode> {
        let file = self.open()?;
        let edited = match self.engine {
            _ if file.text().trim().is_empty() => Ok(file.text().into()),
            Engine::Docker => docker::uninstall(file.text(), &file.backups()),
            Engine::Containerd => containerd::uninstall(file.text(), &file.backups()),
            Engine::Podman => podman::uninstall(file.text()),
        };
        self.finish(&file, edited, out)?;
        if self.engine == Engine::Podman {
            out.note("Podman cannot stop or remove agentrt's containers without the runtime; if any are left, install it again first");
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A file given with `--file` may be for another root, where the binary is.
    fn check_binary(&self, binary: &Path) -> Result<Option<String>> {
        ensure!(
            self.file.is_some() || binary.is_file(),
            "there is no program at {}; correct --binary",
            binary.display()
        );
        Ok(replaceable(binary))
    }

    fn open(&self) -> Result<ConfigFile> {
        if let Some(path) = &self.file {
            return ConfigFile::read(path);
        }
        let name = match self.engine {
            Engine::Docker => "docker/daemon.json",
            Engine::Containerd => "containerd/config.toml",
            Engine::Podman => "containers/containers.conf.d/50-agentrt.conf",
        };
        if rustix::process::geteuid().is_root() {
            return ConfigFile::read(&Path::new("/etc").join(name));
        }
        ensure!(
            self.engine == Engine::Podman || self.dry_run,
            "/etc/{name} is root's; run this as root, or name a rootless engine's file with --file"
        );
        let own = env::var_os("XDG_CONFIG_HOME")
            .filter(|dir| !dir.is_empty())
            .map(PathBuf::from);
        let base = match self.engine {
            Engine::Podman => own
                .or_else(|| Some(env::home_dir()?.join(".config")))
                .context("set HOME")?,
            _ => "/etc".into(),
        };
        ConfigFile::read(&base.join(name))
    }

    fn finish(&self, file: &ConfigFile, edited: Result<String>, out: &mut Output) -> Result<()> {
        let path = file.path().display();
        let edited =
            edited.with_context(|| format!("{path} was left as it is; mend it, and try again"))?;
        if edited == file.text() {
            return Ok(writeln!(out, "{path} needs no change")?);
        }
        // All the work comes before any output, which a closed pipe would cut short.
        let mut report = file.diff(&edited);
        if self.dry_run {
            report += "Nothing was changed.\n";
        } else {
            if let Some(backup) = file.replace(&edited)? {
                report += &format!("The earlier file is now {}.\n", backup.display());
            }
            report += match self.engine {
                Engine::Docker if self.file.is_none() && docker::reload(&edited) => {
                    "Docker has reloaded its configuration.\n"
                }
                Engine::Docker => "Now reload Docker: systemctl reload docker\n",
                Engine::Containerd => {
                    "Now restart containerd, which leaves containers running: systemctl restart containerd\n"
                }
                Engine::Podman => "Podman reads this at its next command.\n",
            };
        }
        Ok(out.write_all(report.as_bytes())?)
    }
}
