//! From a launch to the sandbox's layout: its workspace, home, mounts, ports and variables.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};

use agentrt_policy::hide::Hide;
use agentrt_policy::{Library, Profile, Through};
use agentrt_protocol::gate::Published;
use agentrt_protocol::inside::PROXY;
use agentrt_runtime::random_hex;
use agentrt_runtime::sandbox::{Furnishing, KeptHome, Layout, OWN_DIRECTORY, Workspace};
use agentrt_session::text::shown;
use agentrt_session::{Home, Purpose, Store};
use agentrt_workspace::find::Search;
use anyhow::{Context, Result, bail};

use super::Launch;
use crate::credentials::Secret;
use crate::project::Start;
use crate::template::Template;
use crate::toolchains::{self, Toolchains};
use crate::unhonoured;

/// The user's own places for programs are read-only, so these lead installs to another.
const INSTALL_PLACES: [(&str, &str); 8] = [
    ("PYTHONUSERBASE", ""),
    ("NPM_CONFIG_PREFIX", ""),
    ("CARGO_INSTALL_ROOT", ""),
    ("GOBIN", "bin"),
    ("PIPX_BIN_DIR", "bin"),
    ("PIPX_HOME", "pipx"),
    ("UV_TOOL_BIN_DIR", "bin"),
    ("UV_TOOL_DIR", "uv"),
];

/// What is still needed of a layout once its sandbox exists.
pub(super) struct Laid {
    pub id: String,
    /// It is ours for as long as this lives.
    pub home: Option<Home>,
    pub salt: String,
    pub furnishings: Vec<Furnishing>,
    /// The variables that are bound, with their real values.
    pub secrets: Vec<(String, String)>,
    project: String,
    cwd: String,
}

impl Laid {
    pub fn template(&self) -> Template<'_> {
        Template {
            project: &self.project,
            cwd: &self.cwd,
            ..Template::default()
        }
    }
}

impl Launch<'_> {
    pub(super) fn lay_out(&self, search: &Search) -> Result<(Layout, Laid)> {
        let mut profile = self.profile_with_hosts()?;
        let published = self.publish(&mut profile)?;
        let mut read_only = self.read_only()?;

        let mut home = self.take_home()?;
        let last_run = home.as_ref().and_then(Home::session);
        let resumed = self.wishes.start.resume(&self.cwd, last_run, search)?;
        let (id, name, workspace) = match &resumed {
            Some(resumed) => {
                let meta = resumed.session.meta();
                (
                    meta.id.clone(),
                    meta.name.clone(),
                    Some(resumed.workspace()?),
                )
            }
            None => (random_hex::<6>()?, None, self.workspace.clone()),
        };
        let cwd = self.cwd_inside(workspace.as_ref(), search);
        let project = workspace
            .as_ref()
            .map_or(&cwd, |it| &it.destination)
            .clone();

        let mut toolchains = self.toolchains(workspace.as_ref());
        let mut salt = random_hex::<16>()?;
        let mut kept_home = None;
        if let Some(home) = &mut home {
            salt = home.salt(salt);
            kept_home = Some(KeptHome {
                name: home.name().into(),
                files: home.files().canonicalize()?,
                salt: salt.clone(),
            });
        }
        let mut laid = Laid {
            id: id.clone(),
            home,
            salt,
            furnishings: self.ways_to(&toolchains),
            secrets: Vec::new(),
            project: project.to_string_lossy().into(),
            cwd: cwd.to_string_lossy().into(),
        };
        let variables = self.variables(&toolchains, &laid)?;
        laid.secrets = secrets(&profile, &variables);

        if let Some(worktree) = workspace.as_ref().and_then(|it| it.worktree.as_ref()) {
            // git inside reads these at the same paths.
            toolchains.shown.push(worktree.objects());
            let submodules = worktree.submodules();
            read_only.extend(submodules.is_dir().then_some(submodules));
        }
        // Whatever else is mounted on the way to the current directory, the project is the workspace.
        if workspace.is_some() && profile.filesystem.workspace.iter().any(|it| it == "$CWD") {
            profile.filesystem.workspace.push(laid.project.clone());
        }
        let layout = Layout {
            id,
            name: name.or(self.agent.map(|it| it.name.clone())),
            command: self.wishes.command.clone(),
            written_through: self.written_through(),
            home: self.user.home.clone(),
            toolchains: toolchains.shown,
            copied: toolchains.shims,
            profile,
            variables,
            cwd,
            kept_home,
            workspace,
            read_only,
            published,
        };
        unhonoured::refuse(&layout)?;
        Ok((layout, laid))
    }

    fn profile_with_hosts(&self) -> Result<Profile> {
        let mut profile = self.profile.clone();
        if let Some(agent) = self.agent {
            let lent = self
                .credentials
                .iter()
                .map(|it| it.credential.secret.as_str());
            profile = agent.added_to(profile, &Vec::from_iter(lent));
        }
        let library = Library::new(&self.settings.config_dir);
        for &port in &self.wishes.host_ports {
            if port == PROXY.port() {
                bail!("--host-port {port} is the gate's own; serve on another");
            }
            for host in ["localhost", "127.0.0.1", "[::1]"] {
                profile = profile.allowing(library, &format!("{host}:{port}"))?;
            }
        }
        Ok(profile)
    }

    /// The profile's ports and those of `-p`. The profile then lists them all, for the policy file.
    fn publish(&self, profile: &mut Profile) -> Result<Vec<Published>> {
        let ports = &mut profile.network.ports;
        let same = |&port| Published {
            outside: port,
            inside: port,
        };
        let published: Vec<_> = ports
            .iter()
            .map(same)
            .chain(self.wishes.published.iter().copied())
            .collect();
        for Published { outside, inside } in &published {
            if let Some(port) = [outside, inside]
                .into_iter()
                .find(|it| self.wishes.host_ports.contains(it))
            {
                bail!(
                    "port {port} cannot both be published and lead to the host; choose another for one of them"
                );
            } else if !ports.contains(inside) {
                ports.push(*inside);
            }
        }
        Ok(published)
    }

    /// Each as it was named, so that it is found inside by that path.
    fn read_only(&self) -> Result<Vec<PathBuf>> {
        let check = |named: &PathBuf| {
            let real = named
                .canonicalize()
                .with_context(|| format!("--ro {}", shown(named)))?;
            if self.user.home.starts_with(&real) {
                bail!(
                    "--ro {} would show your whole home; name the directories that the work needs",
                    shown(named)
                );
            }
            let goes_up = named
                .components()
                .any(|it| it == path::Component::ParentDir);
            let is_in_project = self
                .project()
                .is_some_and(|it| path::absolute(named).is_ok_and(|named| named.starts_with(it)));
            Ok(if goes_up || is_in_project {
                real
            } else {
                path::absolute(named)?
            })
        };
        self.wishes.read_only.iter().map(check).collect()
    }

    fn written_through(&self) -> Vec<PathBuf> {
        let entries = self.profile.filesystem.write_through.iter();
        let paths = entries.filter_map(|entry| match entry {
            Through::Path(path) => Some(path.clone()),
            Through::Volume(_) => None,
        });
        // One that holds the project is honoured by that mount, and shows no more.
        let holds_the_project = |path: &PathBuf| {
            let real = path.canonicalize();
            self.project()
                .is_some_and(|it| real.is_ok_and(|real| it.starts_with(real)))
        };
        paths.filter(|path| !holds_the_project(path)).collect()
    }

    fn take_home(&self) -> Result<Option<Home>> {
        let store = Store::new(&self.settings.data_dir);
        Ok(Some(match (&self.wishes.home, self.agent) {
            (Some(name), _) => store.take_home(name)?,
            (None, Some(agent)) => {
                let purpose = Purpose {
                    agent: agent.name.clone(),
                    project: self.project().unwrap_or(&self.user.home).into(),
                };
                store.take_home_for(purpose, self.wishes.start == Start::Fresh)?
            }
            (None, None) => return Ok(None),
        }))
    }

    fn cwd_inside(&self, workspace: Option<&Workspace>, search: &Search) -> PathBuf {
        let Some(workspace) = workspace else {
            (search.remark)("this directory is your home or the system's, so the command starts in an empty one".into());
            return self.user.home.clone();
        };
        let rest = self
            .cwd
            .strip_prefix(&workspace.source)
            .into_iter()
            .flatten();
        workspace.destination.iter().chain(rest).collect()
    }

    fn toolchains(&self, workspace: Option<&Workspace>) -> Toolchains {
        let settings = self.settings;
        let private = [&settings.root, &settings.config_dir, &settings.data_dir];
        let search = toolchains::Search {
            user: &self.user,
            project: workspace.map(|it| it.source.as_path()),
            hide: Hide::new(&self.profile.filesystem.hide),
            private: private
                .iter()
                .filter_map(|it| it.canonicalize().ok())
                .collect(),
        };
        let name = self.wishes.command.first();
        let name = name.filter(|name| self.agent.is_some() || !name.contains('/'));
        search.run(
            name.and_then(|name| self.user.program(name, search.project))
                .as_deref(),
        )
    }

    /// The links to the toolchains, and what lets Python find the user's packages beside the sandbox's.
    fn ways_to(&self, toolchains: &Toolchains) -> Vec<Furnishing> {
        let links = toolchains
            .links
            .iter()
            .filter(|(link, target)| link.to_str().and(target.to_str()).is_some());
        let mut ways: Vec<_> = links
            .map(|(link, target)| Furnishing::link(link, target.clone()))
            .collect();
        let is_shown = |path: &Path| toolchains.shown.iter().any(|it| path.starts_with(it));
        for python in fs::read_dir(self.user.home.join(".local/lib"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let packages = python.path().join("site-packages");
            if let Some(name) = python
                .file_name()
                .to_str()
                .filter(|_| packages.is_dir() && is_shown(&packages))
            {
                let line = format!(
                    "import site; site.addsitedir({})\n",
                    serde_json::json!(packages)
                );
                let file = format!("{OWN_DIRECTORY}/lib/{name}/site-packages/users-own.pth");
                ways.push(Furnishing::copy(file, line.as_bytes(), false));
            }
        }
        ways
    }

    fn variables(
        &self,
        toolchains: &Toolchains,
        laid: &Laid,
    ) -> Result<BTreeMap<OsString, OsString>> {
        let mut variables: BTreeMap<_, _> = env::vars_os().collect();
        if !toolchains.shown.is_empty() {
            let prefix = self.user.home.join(OWN_DIRECTORY);
            variables.remove(&OsString::from("npm_config_prefix"));
            for (name, rest) in INSTALL_PLACES {
                let place: PathBuf = prefix.iter().chain(Path::new(rest)).collect();
                variables.insert(name.into(), place.into());
            }
            let path = [prefix.join("bin")]
                .into_iter()
                .chain(toolchains.path.iter().cloned());
            variables.insert(
                "PATH".into(),
                env::join_paths(path).context("cannot extend PATH")?,
            );
        }
        let Some(agent) = self.agent else {
            return Ok(variables);
        };
        // The user's npm cannot be updated from in here, and its check would end each run with a refusal.
        variables.insert("NPM_CONFIG_UPDATE_NOTIFIER".into(), "false".into());
        for (name, _) in &agent.moved {
            variables.remove(&OsString::from(name));
        }
        for (name, value) in &agent.variables {
            variables.insert(name.into(), laid.template().fill_text(value).into());
        }
        for found in &self.credentials {
            if let Secret::Key(key) = &found.value {
                variables.insert((&found.credential.secret).into(), key.into());
            }
        }
        Ok(variables)
    }
}

/// A secret's file has been checked by the time that these are used.
fn secrets(profile: &Profile, variables: &BTreeMap<OsString, OsString>) -> Vec<(String, String)> {
    let with_value = |secret: &agentrt_policy::Secret| {
        let value = match &secret.from_file {
            Some(path) => agentrt_policy::decode(&fs::read(path).ok()?),
            None => variables
                .get(&OsString::from(&secret.env))?
                .to_str()?
                .into(),
        };
        Some((secret.env.clone(), value.trim().to_owned()))
    };
    profile.secrets.iter().filter_map(with_value).collect()
}
