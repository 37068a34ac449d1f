//! The engine's OCI hooks that run in the runtime's own namespaces.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use agentrt_linux::{Error, child, neutral};
use oci_spec::runtime::{ContainerState, Hook, Hooks, Spec};
use serde::Serialize;
use tracing::debug;

/// What a hook reads on its standard input, besides the specification's version.
#[derive(Serialize)]
pub(crate) struct Subject<'a> {
    pub id: &'a str,
    pub status: ContainerState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    pub bundle: &'a Path,
    pub annotations: &'a BTreeMap<String, String>,
}

/// The spec's hooks for one `stage`, such as `Hooks::poststop`.
pub(crate) fn listed(spec: &Spec, stage: fn(&Hooks) -> &Option<Vec<Hook>>) -> Vec<Hook> {
    spec.hooks()
        .iter()
        .flat_map(stage)
        .flatten()
        .cloned()
        .collect()
}

/// Runs `hooks` in order, up to the first that fails.
pub(crate) fn run(stage: &str, hooks: &[Hook], subject: &Subject<'_>) -> Result<(), Error> {
    for hook in hooks {
        let path = hook.path().display();
        debug!(stage, %path, "running a hook");
        let failed = |cause| Error::new(format_args!("run the {stage} hook {path}"), cause);
        match run_one(hook, subject) {
            Ok(None) => {}
            Ok(Some(problem)) => return Err(failed(problem)),
            Err(error) => return Err(failed(neutral(&error))),
        }
    }
    Ok(())
}

/// Returns what went wrong with a hook that could be started.
fn run_one(hook: &Hook, subject: &Subject<'_>) -> std::io::Result<Option<String>> {
    let mut input = serde_json::to_value(subject)?;
    input["ociVersion"] = oci_spec::runtime::VERSION.into();

    let mut command = Command::new(hook.path());
    if let Some([name, arguments @ ..]) = hook.args().as_deref() {
        command.arg0(name).args(arguments);
    }
    let variables = hook
        .env()
        .iter()
        .flatten()
        .filter_map(|entry| entry.split_once('='));
    // Our standard output may be the container's, which is no place for a hook's words.
    command.env_clear().envs(variables).stdout(Stdio::null());
    // A file, unlike a pipe, holds up neither the hook nor us, should it leave a daemon behind.
    let errors = child::memory_file(b"")?;
    command.stderr(errors.try_clone()?);
    // The engine may have removed it by the time of `poststop`.
    if subject.bundle.is_dir() {
        command.current_dir(subject.bundle);
    }
    let mut process = child::spawn_with_input(&mut command, input.to_string().as_bytes())?;

    if let Some(seconds @ 1..) = hook.timeout()
        && !child::exits_within(&process, Duration::from_secs(seconds.unsigned_abs()))?
    {
        process.kill()?;
        process.wait()?;
        return Ok(Some(format!(
            "it ran past its timeout of {seconds} s{}",
            last_words(&errors)?
        )));
    }
    let status = process.wait()?;
    if status.success() {
        return Ok(None);
    }
    Ok(Some(format!(
        "it ended with {status}{}",
        last_words(&errors)?
    )))
}

/// The end of a hook's standard error, to follow a sentence.
fn last_words(errors: &File) -> std::io::Result<String> {
    let mut buffer = [0; 2048];
    let start = errors.metadata()?.len().saturating_sub(buffer.len() as u64);
    let length = errors.read_at(&mut buffer, start)?;
    Ok(match String::from_utf8_lossy(&buffer[..length]).trim() {
        "" => String::new(),
        words => format!(", and said: {words}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn run_script(script: &str, timeout: Option<i64>) -> Result<(), String> {
        let hook = json!({"path": "/bin/sh", "args": ["named", "-c", script], "env": ["A=b=c"], "timeout": timeout});
        let subject = Subject {
            id: "c",
            status: ContainerState::Creating,
            pid: Some(7),
            bundle: "/b".as_ref(),
            annotations: &BTreeMap::new(),
        };
        run(
            "prestart",
            &[serde_json::from_value(hook).unwrap()],
            &subject,
        )
        .map_err(|error| error.to_string())
    }

    #[test]
    fn a_hook_gets_the_state_and_only_its_own_variables() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let script = format!(
            r#"/bin/cat >{}; [ "$0 $A $CARGO" = "named b=c " ]"#,
            file.path().display()
        );
        run_script(&script, None).unwrap();
        let state: Value = serde_json::from_reader(file).unwrap();
        let version = oci_spec::runtime::VERSION;
        assert_eq!(
            state,
            json!({"ociVersion": version, "id": "c", "status": "creating", "pid": 7, "bundle": "/b", "annotations": {}})
        );
    }

    #[test]
    fn a_failure_names_the_hook_and_the_cause() {
        let front = "cannot run the prestart hook /bin/sh";
        assert_eq!(
            run_script("exit 3", None),
            Err(format!("{front}: it ended with exit status: 3"))
        );
        assert_eq!(
            run_script("exec /bin/sleep 600", Some(1)),
            Err(format!("{front}: it ran past its timeout of 1 s"))
        );
    }
}
