//! Taking agentrt out of an engine's file, so that what was there before comes back.

use std::path::Path;

use anyhow::{Context, Result};

use super::file::ConfigFile;
use super::imports::Neighbours;
use super::place::Place;
use super::{
    Done, Engine, NAME, NAMES, Original, Registration, Target, containerd, docker, left_alone,
    podman,
};

impl Target {
    pub fn uninstall(self) -> Result<Done> {
        let place = Place::find_installed(&self)?;
        let file = ConfigFile::read(&place)?;
        let backups = file.backups();
        let stripped = self
            .strip(file.text(), &backups)
            .with_context(|| left_alone(&file))?;
        let original = self.original(&place, &file, &stripped, &backups);
        let mut done = Done {
            report: self.finish(&place, &file, &stripped, original)?,
            notes: Vec::new(),
        };
        let link_of = |name: &&str| match self.engine {
            Engine::Docker => None,
            Engine::Containerd => containerd::program_of(name, file.text()),
            Engine::Podman => podman::program_of(name, file.text()),
        };
        let links = NAMES[1..].iter().filter_map(link_of);
        for link in links.filter(|it| Path::new(it).is_symlink()) {
            done.notes.push(format!(
                "the containers that exist now still need the link {link}; remove it when they have gone"
            ));
        }
        if self.engine == Engine::Podman {
            done.notes.push("Podman cannot stop or remove agentrt's containers without the runtime; if any are left, install it again first".into());
        }
        Ok(done)
    }

    /// `text` without agentrt's entries. A default that was agentrt becomes what the latest of `backups` had instead.
    fn strip(&self, text: &str, backups: &[String]) -> Result<String> {
        match self.engine {
            _ if text.trim().is_empty() => Ok(text.into()),
            Engine::Docker => docker::uninstall(text, backups),
            Engine::Containerd => containerd::uninstall(text, backups),
            Engine::Podman => podman::uninstall(text, backups),
        }
    }

    /// What was there before agentrt was installed, unless someone has changed anything but agentrt's entries since.
    /// To find out, this installs in that text again, and sees whether stripping leaves the same.
    fn original<'a>(
        &self,
        place: &Place,
        file: &ConfigFile,
        stripped: &str,
        backups: &'a [String],
    ) -> Option<Original<'a>> {
        if stripped == file.text() {
            return None;
        }
        let neighbours = Neighbours::of(&place.path, file.text()).unwrap_or_default();
        let leaves_the_same = |text: &str| {
            [false, true].into_iter().any(|default| {
                let registration = Registration {
                    binary: NAME.into(),
                    further: None,
                    default,
                };
                let installed = match self.engine {
                    Engine::Docker => {
                        docker::install(text, &registration, &[(NAME.into(), Vec::new())])
                    }
                    Engine::Containerd => {
                        containerd::install(text, &registration, &neighbours, &mut Vec::new())
                    }
                    Engine::Podman => podman::install(text, &registration),
                };
                installed
                    .and_then(|it| self.strip(&it, backups))
                    .is_ok_and(|it| it == stripped)
            })
        };
        let lacks_ours = |text: &&String| self.strip(text, &[]).is_ok_and(|it| it == **text);
        match backups.iter().find(lacks_ours) {
            Some(text) if leaves_the_same(text) => Some(Original::Text(text)),
            _ => leaves_the_same("").then_some(Original::NoFile),
        }
    }
}
