//! Someone with a home of their own, and a git repository in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Cmd, Log, Scratch, USER, sh};

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The machine's ordinary user, or root, with a new home. agentrt keeps its profiles and sessions there.
pub struct Developer {
    pub home: Scratch,
    /// Where commands run. At first it is `~/project`.
    pub cwd: PathBuf,
    path: String,
    variables: Vec<(String, String)>,
    is_root: bool,
}

impl Developer {
    #[expect(clippy::new_without_default, reason = "it makes a home")]
    pub fn new() -> Self {
        Self::with(false)
    }

    /// One who is an ordinary user, and one who is root.
    pub fn both() -> [Self; 2] {
        [false, true].map(Self::with)
    }

    fn with(is_root: bool) -> Self {
        let home = Scratch::under("/home");
        let developer = Self {
            cwd: home.join("project"),
            path: SYSTEM_PATH.into(),
            variables: Vec::new(),
            is_root,
            home,
        };
        developer.write(
            ".gitconfig",
            "[user]\nname = Dev\nemail = dev@example.test\n[init]\ndefaultBranch = main\n",
        );
        developer.write("project/src/notes", "one\n");
        developer
            .sh("git init -q && git add -A && git commit -qm first")
            .ok();
        developer
    }

    /// Writes a file of the home. One that starts with `#!` is a program.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.home.join(name);
        let new: Vec<_> = path.ancestors().take_while(|it| !it.exists()).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        for made in new
            .into_iter()
            .chain([&*self.home])
            .filter(|_| !self.is_root)
        {
            std::os::unix::fs::chown(made, Some(USER), Some(USER)).unwrap();
        }
    }

    /// Puts a directory of the home first on `PATH`.
    pub fn put_on_the_path(&mut self, directory: impl AsRef<Path>) {
        self.path = format!("{}:{}", self.home.join(directory).display(), self.path);
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn command(&self, command: Cmd) -> Cmd {
        let command = if self.is_root {
            command
        } else {
            command.as_user()
        };
        let command = command
            .dir(&self.cwd)
            .env("HOME", &*self.home)
            .env("PATH", &self.path);
        let variables = self.variables.iter();
        variables.fold(command, |command, (name, value)| command.env(name, value))
    }

    /// A script with no sandbox.
    pub fn sh(&self, script: &str) -> Cmd {
        self.command(sh(script))
    }

    pub fn agentrt(&self, arguments: &[&str]) -> Cmd {
        let mut command = Cmd::new("agentrt");
        if self.is_root {
            command = command
                .arg("--config-dir")
                .arg(self.home.join(".config/agentrt"));
            command = command
                .arg("--data-dir")
                .arg(self.home.join(".local/share/agentrt"));
        }
        self.command(command.args(arguments))
    }

    pub fn sandbox(&self, flags: &[&str], script: &str) -> Cmd {
        self.agentrt(&["sandbox"])
            .args(flags)
            .args(["--", "sh", "-ec", script])
    }

    pub fn log(&self) -> Log {
        Log::printed_by(self.agentrt(&["log", "last", "--json"]))
    }
}
