//! One run of `sandbox` or `agent`, from the user's wishes to the command's end.

mod layout;

use std::env;
use std::path::{Path, PathBuf};

use agentrt_harden::Engine;
use agentrt_policy::agent::{Agent, Files};
use agentrt_policy::credential::Detector;
use agentrt_policy::hide::Hide;
use agentrt_policy::{Library, PACKAGES, Profile};
use agentrt_protocol::gate::{Loan, Published};
use agentrt_runtime::Settings;
use agentrt_runtime::sandbox::{self, Companion, Ended, Furnishing, Job, Sandbox};
use agentrt_workspace::find::Search;
use anyhow::{Context, Result, bail};

use crate::credentials::{self, Found, Secret};
use crate::login::HostLogin;
use crate::project::{self, Start};
use crate::settings::Copier;
use crate::template::{self, Template};
use crate::user::User;
use crate::{git, packages};
use layout::Laid;

/// The flags of `sandbox`.
pub struct Wishes {
    /// For an agent, its arguments.
    pub command: Vec<String>,
    pub start: Start,
    pub home: Option<String>,
    pub read_only: Vec<PathBuf>,
    pub published: Vec<Published>,
    pub host_ports: Vec<u16>,
}

/// A run for which all that the user must supply is there. Nothing has been made yet.
pub struct Launch<'a> {
    wishes: Wishes,
    settings: &'a Settings,
    user: User,
    cwd: PathBuf,
    workspace: Option<sandbox::Workspace>,
    profile: Profile,
    agent: Option<&'a Agent>,
    credentials: Vec<Found<'a>>,
}

pub struct Finished {
    /// The session's.
    pub id: String,
    pub ended: Ended,
}

impl<'a> Launch<'a> {
    pub fn new(wishes: Wishes, agent: Option<&'a Agent>, settings: &'a Settings) -> Result<Self> {
        let user = User::current();
        let cwd = env::current_dir().context("cannot find the current directory")?;
        let mut launch = Self {
            workspace: project::around(&cwd, &user.home),
            profile: settings.profile(Engine::Sandbox, &Default::default())?,
            credentials: Vec::new(),
            wishes,
            settings,
            user,
            cwd,
            agent,
        };
        if let Some(agent) = agent {
            launch.equip(agent)?;
        }
        Ok(launch)
    }

    fn project(&self) -> Option<&Path> {
        self.workspace.as_ref().map(|it| it.source.as_path())
    }

    /// Finds the agent's program and its credentials.
    fn equip(&mut self, agent: &'a Agent) -> Result<()> {
        let name = &agent.program;
        let named = name
            .strip_prefix("~/")
            .map_or(name.into(), |rest| self.user.home.join(rest));
        let Some(program) = self.user.program(&named.to_string_lossy(), self.project()) else {
            let install = agent.install.as_ref().map(|it| format!(", as with `{it}`"));
            bail!(
                "there is no {name} on your PATH; install it{}",
                install.unwrap_or_default()
            );
        };
        let front = [program.to_string_lossy().into()]
            .into_iter()
            .chain(agent.arguments.iter().cloned());
        self.wishes.command.splice(..0, front);

        for (variable, usual) in &agent.moved {
            self.user.follow(variable, usual);
        }
        self.credentials = credentials::find(agent, &self.user)?;
        // A local model needs no key, and the profile may bind one for a company's own gateway.
        let has_another_way = !self.wishes.host_ports.is_empty()
            || self.profile.secrets.iter().any(|it| !it.optional);
        if self.credentials.is_empty() && !agent.credentials.is_empty() && !has_another_way {
            bail!(
                "found no credential for {}: {}",
                agent.name,
                credentials::cure(agent)
            );
        }
        Ok(())
    }

    /// Allows `@packages` too.
    pub fn allow_packages(&mut self) -> Result<()> {
        let library = Library::new(&self.settings.config_dir);
        self.profile = self
            .profile
            .clone()
            .allowing(library, &format!("@{PACKAGES}"))?;
        Ok(())
    }

    /// Runs the command, and removes its container. `search` also takes what the user should be told.
    pub fn run(self, search: &Search) -> Result<Finished> {
        let (layout, mut laid) = self.lay_out(search)?;
        let git = git::Query::start(&self.user, self.project(), &self.cwd);
        let id = layout.id.clone();
        let (job, streams) = Job::new(self.profile.isolation)?;
        let sandbox = sandbox::create(layout, streams, self.settings)?;
        let ended = self.attend(&sandbox, job, &mut laid, git, search);
        agentrt_runtime::delete(&self.settings.root, &id, true)?;
        let ended = ended?;
        for found in self.credentials {
            if let Secret::Login(login) = found.value {
                login.expiry_now().map(search.remark);
            }
        }
        Ok(Finished { id, ended })
    }

    fn attend(
        &self,
        sandbox: &Sandbox,
        job: Job,
        laid: &mut Laid,
        git: Option<git::Query>,
        search: &Search,
    ) -> Result<Ended> {
        if let Some(home) = &mut laid.home {
            home.note(&laid.id)?;
        }
        let logins = self.lend_logins(sandbox, laid)?;
        let mut furnishings = std::mem::take(&mut laid.furnishings);
        furnishings.extend(self.copies(sandbox, laid, git, search));
        furnishings.extend(self.agents_files(sandbox, laid, &logins));
        sandbox.container.start()?;

        let follow = |(login, loan): (HostLogin, Loan)| -> Companion {
            let lender = sandbox.lender();
            Box::new(move |ended| login.follow(loan, &lender, &ended))
        };
        let companions = logins.into_iter().map(follow).collect();
        Ok(job.attend(sandbox.container.pid(), &furnishings, companions)?)
    }

    /// Gives the gate the access token of each login.
    fn lend_logins(&self, sandbox: &Sandbox, laid: &Laid) -> Result<Vec<(HostLogin, Loan)>> {
        let mut logins = Vec::new();
        for Found { credential, value } in &self.credentials {
            let Secret::Login(login) = value else {
                continue;
            };
            // It must stay the same when the token changes.
            let mut placeholder = agentrt_harden::placeholder(&laid.salt, &credential.secret, "");
            if let Some(claims) = credential.login.as_ref().and_then(|it| it.claims.as_ref()) {
                let template = Template {
                    login: Some(&login.document),
                    ..laid.template()
                };
                placeholder = template::jwt(&template.fill(claims), &placeholder);
            }
            let loan = Loan {
                env: credential.secret.clone(),
                placeholder,
                value: login.token().unwrap_or_default(),
            };
            sandbox.lender().lend(loan.clone())?;
            logins.push((login.clone(), loan));
        }
        Ok(logins)
    }

    /// The user's settings for git, for the package managers if their registries are allowed, and for the agent.
    fn copies(
        &self,
        sandbox: &Sandbox,
        laid: &Laid,
        git: Option<git::Query>,
        search: &Search,
    ) -> Vec<Furnishing> {
        let lent = laid.secrets.iter();
        let lent = lent.filter_map(|(name, value)| Some((value.as_str(), sandbox.variable(name)?)));
        let hide = Hide::new(&self.profile.filesystem.hide);
        let mut copier = Copier::new(&self.user, self.project(), &hide, Detector::new(lent));
        if let Some(git) = git {
            git.copy_settings(&self.user, &mut copier);
        }
        for file in packages::SETTINGS
            .iter()
            .filter(|_| self.profile.presets.has(PACKAGES))
        {
            copier.add_tree(&self.user.file(file), file.as_ref());
        }
        for part in self.agent.iter().flat_map(|it| &it.settings) {
            copier.add(part);
        }
        copier.warnings().into_iter().for_each(search.remark);
        copier.furnishings
    }

    /// What turns the agent's prompts off, and gives it the placeholders.
    fn agents_files(
        &self,
        sandbox: &Sandbox,
        laid: &Laid,
        logins: &[(HostLogin, Loan)],
    ) -> Vec<Furnishing> {
        let mut furnishings = Vec::new();
        let mut add = |files: &Files, template: Template, how: fn(PathBuf, _) -> _| {
            furnishings.extend(
                files
                    .iter()
                    .map(|(path, keys)| how(path.clone(), template.fill(keys))),
            );
        };
        if let Some(agent) = self.agent {
            add(&agent.set, laid.template(), Furnishing::set);
        }
        for Found { credential, .. } in &self.credentials {
            let login = logins
                .iter()
                .find(|(_, loan)| loan.env == credential.secret);
            let of_login = login.map(|(_, loan)| loan.placeholder.as_str());
            let template = Template {
                placeholder: of_login
                    .or(sandbox.variable(&credential.secret))
                    .unwrap_or_default(),
                login: login.map(|(login, _)| &login.document),
                ..laid.template()
            };
            add(&credential.write, template, Furnishing::write);
            add(&credential.set, template, Furnishing::set);
        }
        furnishings
    }
}
