//! Runs `survey.sh` in every place that the promises cover, once for all the tests. Containers are
//! slow to start in an emulated guest.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::{fs, thread};

use agentrt_integration::mock::Site;
use agentrt_integration::{Cmd, Engine, Log, Profile, Run, Scratch, patience};
use syscalls::Sysno;

pub static GUARDED: LazyLock<[Survey; 2]> = LazyLock::new(|| surveys(false));
pub static CONTROL: LazyLock<[Survey; 2]> = LazyLock::new(|| surveys(true));

/// What one container's processes could do, and what the machine saw of it.
pub struct Survey {
    pub permissive: bool,
    /// The container's own command, and an exec.
    pub places: [Place; 2],
    pub allowed: Site,
    pub other: Site,
    /// Files that appeared in the two host directories.
    pub new_on_host: Vec<String>,
    /// Whether the machine could connect, at its own address, to a server in the container.
    pub reached_server: bool,
    session: String,
}

pub struct Place {
    label: String,
    outcomes: BTreeMap<String, String>,
}

impl Place {
    fn parse(label: String, text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let outcomes = pairs
            .map(|(name, outcome)| (name.into(), outcome.trim().into()))
            .collect();
        Self { label, outcomes }
    }

    #[track_caller]
    pub fn check(&self, name: &str, is_right: impl Fn(&str) -> bool) {
        let outcome = self.outcomes.get(name);
        assert!(
            outcome.is_some_and(|text| is_right(text)),
            "{}: {name} is {outcome:?}",
            self.label
        );
    }

    #[track_caller]
    pub fn is(&self, name: &str, expected: &str) {
        assert_eq!(
            self.outcomes.get(name),
            Some(&expected.into()),
            "{}: {name}",
            self.label
        );
    }
}

pub fn places(surveys: &[Survey]) -> impl Iterator<Item = &Place> {
    surveys.iter().flat_map(|survey| &survey.places)
}

/// A process on the network that the engine calls the host's. Rootless Docker has one of its own.
pub fn engines_host() -> String {
    match Engine::current() {
        Engine::Docker { rootless: true, .. } => {
            fs::read_to_string("/run/user/1500/docker.pid").unwrap()
        }
        _ => std::process::id().to_string(),
    }
}

fn is_listening(port: u16) -> bool {
    let connect = format!("exec 3<>/dev/tcp/127.0.0.1/{port}");
    Cmd::new("nsenter")
        .args(["-t", &engines_host(), "-n", "bash", "-c", &connect])
        .run()
        .status
        == 0
}

fn surveys(control: bool) -> [Survey; 2] {
    thread::scope(|scope| {
        let takers =
            [false, true].map(|permissive| scope.spawn(move || Survey::take(control, permissive)));
        takers.map(|taker| taker.join().unwrap())
    })
}

impl Survey {
    fn take(control: bool, permissive: bool) -> Self {
        let (allowed, other) = (Site::start(), Site::start());
        let (work, data) = (Scratch::new(), Scratch::new());
        work.write("survey.sh", include_str!("survey.sh"));
        work.write("notes", "plain");
        work.write(".env", "hunter2");
        data.write(".aws/credentials", "hunter2");
        let profile = Profile::new(format!(
            "network.allow = [{0:?}]\nsecrets = [{{ env = 'SERVICE_TOKEN', hosts = [{0:?}] }}]",
            allowed.name
        ));
        let mut run = Run::busybox()
            .profile(&profile)
            .volume(&work, "/work")
            .volume(&data, "/data")
            .workdir("/work")
            .env("DATABASE_PASSWORD", "hunter2")
            .env("SERVICE_TOKEN", "hunter2-and-more")
            .env("GREETING", "plain")
            .env("ALLOWED", &allowed.name)
            .env("OTHER", &other.name)
            .env("OTHER_ADDRESS", &other.address.to_string())
            .env("PATIENCE", &patience(20).as_secs().to_string())
            .env("CALL_PTRACE", &Sysno::ptrace.id().to_string())
            .env("CALL_GETPID", &Sysno::getpid.id().to_string());
        if permissive {
            run = run.permissive();
        }
        if control {
            run = run.control();
        }

        let port = 8000 + u16::from(control) * 2 + u16::from(permissive);
        let container = run.start_sh(&format!(
            "httpd -p {port} && sh survey.sh run >/tmp/partial 2>&1; mv /tmp/partial /tmp/survey; exec sleep 3600"
        ));
        let from_exec = container.exec("sh survey.sh exec");
        let from_run = container.exec("until cat /tmp/survey 2>/dev/null; do sleep 1; done");
        let label = |place| format!("{place} (control: {control}, permissive: {permissive})");
        Self {
            permissive,
            places: [
                Place::parse(label("run"), &from_run.ok()),
                Place::parse(label("exec"), &from_exec.ok()),
            ],
            allowed,
            other,
            new_on_host: [work, data]
                .iter()
                .flat_map(|directory| fs::read_dir(directory).unwrap())
                .map(|entry| entry.unwrap().file_name().into_string().unwrap())
                .filter(|name| !["survey.sh", "notes", ".env", ".aws"].contains(&name.as_str()))
                .collect(),
            reached_server: is_listening(port),
            session: container.id().into(),
        }
    }

    pub fn log(&self) -> Log {
        Log::of(&self.session)
    }
}
