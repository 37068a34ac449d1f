//! Registering agentrt with an engine, and taking it out. Each engine's module edits text, and `file` stores it.

mod containerd;
mod docker;
mod file;
mod imports;
mod place;
mod podman;
mod rancher;
mod tables;
mod uninstall;

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentrt_policy::{Kind, Library};
use agentrt_runtime::Settings;
use anyhow::{Context, Result, bail, ensure};

use self::file::ConfigFile;
use self::imports::Neighbours;
use self::place::Place;

/// The runtime's name in every engine.
const NAME: &str = "agentrt";
/// Of all the runtimes in containerd and Podman. Those keep no flags, so they call each further one by a link of its name.
const NAMES: [&str; 3] = [NAME, "agentrt-gvisor", "agentrt-vm"];

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Docker,
    Containerd,
    Podman,
}

/// The configuration to edit.
pub struct Target {
    pub engine: Engine,
    pub dry_run: bool,
    /// In place of the engine's usual one.
    pub file: Option<PathBuf>,
}

pub struct Request {
    /// Where the engine finds agentrt, unless it is this program.
    pub binary: Option<PathBuf>,
    /// Whether agentrt becomes the engine's default runtime.
    pub default: bool,
    /// Whether Docker also gets a runtime for each profile.
    pub per_profile: bool,
    /// The flags for the engine to pass.
    pub settings: Settings,
    /// Those of its directories that are not the default ones, each with its flag.
    pub directories: Vec<(&'static str, PathBuf)>,
}

/// What was done, in words.
pub struct Done {
    /// The change as a diff, and what to do next.
    pub report: String,
    pub notes: Vec<String>,
}

/// What `--default` gives up under Docker, and what it does not.
const DOCKER_DEFAULT: &str = "every container that names no other runtime is now guarded; the steps of `docker build` \
    are not: they need root, and run under runc, with either builder";

/// What an engine is to be told.
struct Registration {
    binary: String,
    /// The name of a further runtime for an isolation, if one is wanted, and where its link is to be.
    further: Option<(&'static str, String)>,
    default: bool,
}

impl Registration {
    /// The name and the program of each runtime.
    fn runtimes(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let further = self.further.iter().map(|(name, link)| (*name, link));
        [(NAME, &self.binary)].into_iter().chain(further)
    }

    /// The runtime that is to be the engine's default, if one is.
    fn default_name(&self) -> Option<&'static str> {
        let name = self.further.as_ref().map_or(NAME, |(name, _)| name);
        self.default.then_some(name)
    }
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

impl Target {
    pub fn install(self, request: &Request) -> Result<Done> {
        let binary = absolute(&request.binary.clone().map_or_else(env::current_exe, Ok)?)?;
        let warning = self.check_binary(binary.as_ref())?;
        let isolation = request
            .settings
            .isolation
            .filter(|_| self.engine != Engine::Docker);
        let further = isolation.and_then(|it| {
            NAMES
                .into_iter()
                .find(|name| *name == format!("{NAME}-{it}"))
        });
        let link = |name| {
            Path::new(&binary)
                .with_file_name(name)
                .display()
                .to_string()
        };
        let registration = Registration {
            further: further.map(|name| (name, link(name))),
            binary,
            default: request.default,
        };
        let flags = runtime_flags(request, request.settings.profile.as_deref())?;
        let has_other_flags = flags
            .chunks(2)
            .any(|it| further.is_none() || it[0] != "--isolation");
        let mut notes = Vec::new();
        let place = Place::find(&self)?;
        let file = ConfigFile::read(&place)?;
        let mut runtimes = vec![(NAME.to_owned(), flags)];
        if self.engine == Engine::Docker {
            let profiles = Library::new(&request.settings.config_dir).list(Kind::Profile);
            for profile in profiles.iter().filter(|_| request.per_profile) {
                let flags = runtime_flags(request, Some(&profile.name))?;
                runtimes.push((format!("{NAME}-{}", profile.name), flags));
            }
            docker::check_words(&runtimes)?;
            notes.extend(request.default.then(|| DOCKER_DEFAULT.into()));
        } else if request.per_profile || has_other_flags {
            bail!(
                "only Docker's configuration can hold agentrt's flags; put the settings in the \
                 profile `default` (for Kubernetes, `kubernetes`), or use Podman's --runtime-flag"
            );
        }
        let edited = match self.engine {
            Engine::Docker => docker::install(file.text(), &registration, &runtimes),
            Engine::Containerd => {
                let neighbours = Neighbours::of(&place.path, file.text())?;
                neighbours.check(&mut notes)?;
                containerd::install(file.text(), &registration, &neighbours, &mut notes)
            }
            Engine::Podman => podman::install(file.text(), &registration),
        };
        // The link comes first, so that the configuration never names a program that is not there.
        let linked = match (&registration.further, &edited) {
            (Some((_, link)), Ok(_)) => {
                self.make_link(registration.binary.as_ref(), link.as_ref())?
            }
            _ => String::new(),
        };
        let edited = edited.with_context(|| left_alone(&file))?;
        let report = linked + &self.finish(&place, &file, &edited, None)?;
        notes.extend(warning);
        Ok(Done { report, notes })
    }

    /// Returns what was done, in words.
    fn make_link(&self, binary: &Path, link: &Path) -> Result<String> {
        let target = binary.file_name().unwrap_or_default();
        if link
            .canonicalize()
            .is_ok_and(|it| Some(it) == binary.canonicalize().ok())
        {
            return Ok(String::new());
        }
        let (from, to) = (link.display(), target.display());
        if self.dry_run || !binary.is_file() {
            return Ok(format!("{from} must be a link to {to}.\n"));
        }
        let made = std::os::unix::fs::symlink(target, link);
        made.with_context(|| {
            format!(
                "cannot make {from} a link to {to}; make it as root, or remove what is there, or pass another --binary"
            )
        })?;
        Ok(format!("{from} is now a link to {to}.\n"))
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

    /// Stores `edited`, or the `original` if there is one. Returns what was done, in words.
    fn finish(
        &self,
        place: &Place,
        file: &ConfigFile,
        edited: &str,
        original: Option<Original<'_>>,
    ) -> Result<String> {
        if edited == file.text() {
            return Ok(format!("{} needs no change\n", file.path().display()));
        }
        let last = match original {
            Some(Original::Text(text)) => Some(text),
            Some(Original::NoFile) => None,
            None => Some(edited),
        };
        let mut report = file.diff(last.unwrap_or_default());
        if self.dry_run {
            return Ok(report + "Nothing was changed.\n");
        }
        if let Some(backup) = file.back_up()? {
            report += &format!("The earlier file is now {}.\n", backup.display());
        }
        // A reload passes over the keys that a file lacks, so Docker must first see one that has them.
        let mut has_reloaded = false;
        if let Some(directory) = &place.daemon {
            file.replace(Some(edited))?;
            has_reloaded = docker::reload(directory, edited);
        }
        file.replace(last)?;
        report += &match self.engine {
            Engine::Docker if has_reloaded => "Docker has reloaded its configuration.\n".into(),
            Engine::Docker if last == Some(edited) => {
                format!("Now reload Docker: {}\n", place.systemctl("reload"))
            }
            Engine::Docker => format!(
                "Now restart Docker, as a reload would keep the runtime: {}\n",
                place.systemctl("restart")
            ),
            Engine::Containerd => format!(
                "Now restart containerd, which leaves containers running: {}\n",
                place.systemctl("restart")
            ),
            Engine::Podman => "Podman reads this at its next command.\n".into(),
        };
        Ok(report)
    }
}

/// What there was before `install`.
enum Original<'a> {
    Text(&'a str),
    NoFile,
}

fn left_alone(file: &ConfigFile) -> String {
    format!(
        "{} was left as it is; mend it, and try again",
        file.path().display()
    )
}

/// A warning, if someone other than root and the caller could replace `binary`.
pub(crate) fn replaceable(binary: &Path) -> Option<String> {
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
fn runtime_flags(request: &Request, profile: Option<&str>) -> Result<Vec<String>> {
    let settings = &request.settings;
    crate::profiles::flagged(settings, profile)?;
    let mut flags = Vec::new();
    let mut add = |flag: &str, value: String| flags.extend([flag.into(), value]);
    match profile {
        Some(path) if Library::is_path(path) => add("--profile", absolute(path.as_ref())?),
        Some(name) => add("--profile", name.into()),
        None => {}
    }
    for rule in &settings.allow {
        add("--allow", rule.clone());
    }
    for rule in &settings.end_to_end {
        add("--end-to-end", rule.clone());
    }
    if let Some(timeout) = &settings.timeout {
        add("--timeout", timeout.clone());
    }
    if let Some(isolation) = settings.isolation {
        add("--isolation", isolation.to_string());
    }
    for (flag, directory) in &request.directories {
        add(flag, absolute(directory)?);
    }
    Ok(flags)
}
