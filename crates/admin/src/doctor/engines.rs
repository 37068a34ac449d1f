//! The engines that are installed, and whether each knows agentrt.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::Finding;
use crate::install::replaceable;

pub(super) fn findings() -> Vec<Finding> {
    let findings: Vec<_> = [docker(), containerd(), podman()]
        .into_iter()
        .flatten()
        .collect();
    if findings.is_empty() {
        return vec![Finding::ok(
            "engines",
            "none is installed; `agentrt sandbox` needs none",
        )];
    }
    findings
}

/// The output, or the last line of the errors. `None` if the program is not installed.
fn ask(program: &str, arguments: &[&str]) -> Option<Result<String, String>> {
    let output = match Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
    {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => return Some(Err(error.to_string())),
        Ok(output) => output,
    };
    let [text, errors] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).trim().to_owned());
    Some(if output.status.success() {
        Ok(text)
    } else {
        Err(errors.lines().last().unwrap_or("it failed").into())
    })
}

fn unregistered(engine: &str) -> Finding {
    Finding::note(
        engine,
        "agentrt is not among its runtimes",
        format!("run `agentrt install {engine}`"),
    )
}

fn registered(engine: &str, name: &str, binary: &str) -> Finding {
    if binary.starts_with('/') && !Path::new(binary).exists() {
        return Finding::note(
            engine,
            format!("the runtime {name} is {binary}, which is gone"),
            format!("run `agentrt install {engine}` again"),
        );
    }
    match replaceable(binary.as_ref()) {
        Some(warning) => Finding::note(
            engine,
            warning,
            format!("copy it there, and run `agentrt install {engine}` from there"),
        ),
        None => Finding::ok(engine, format!("the runtime {name} is {binary}")),
    }
}

fn docker() -> Option<Finding> {
    let answer = ask("docker", &["info", "--format", "{{json .Runtimes}}"])?;
    let runtimes = answer
        .ok()
        .and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let Some(Value::Object(runtimes)) = runtimes else {
        return Some(Finding::note(
            "docker",
            "its daemon does not answer",
            "start it, or run this as a user who may reach it",
        ));
    };
    let mut paths = runtimes
        .iter()
        .filter_map(|(name, runtime)| Some((name, runtime["path"].as_str()?)));
    let ours = paths.find(|(name, path)| name.starts_with("agentrt") || path.ends_with("agentrt"));
    Some(ours.map_or_else(
        || unregistered("docker"),
        |(name, path)| registered("docker", name, path),
    ))
}

fn containerd() -> Option<Finding> {
    let config = match ask("containerd", &["config", "dump"])? {
        Ok(config) => config,
        Err(error) => {
            return Some(Finding::note(
                "containerd",
                error,
                "mend its configuration, or run this as root",
            ));
        }
    };
    let mut settings = config
        .lines()
        .filter_map(|line| line.trim().strip_prefix("BinaryName = "));
    let ours = settings
        .find(|binary| binary.contains("agentrt"))
        .map(|binary| binary.trim_matches(['"', '\'']));
    let missing = || {
        Finding::note(
            "containerd",
            "agentrt is no runtime class, which only Kubernetes needs",
            "run `agentrt install containerd`",
        )
    };
    Some(ours.map_or_else(missing, |binary| {
        registered("containerd", "agentrt", binary)
    }))
}

fn podman() -> Option<Finding> {
    Some(
        match ask(
            "podman",
            &[
                "--runtime",
                "agentrt",
                "info",
                "--format",
                "{{.Host.OCIRuntime.Path}}",
            ],
        )? {
            Ok(binary) => registered("podman", "agentrt", &binary),
            Err(error) if error.contains("agentrt") => unregistered("podman"),
            Err(error) => Finding::note("podman", error, "see that `podman info` works"),
        },
    )
}
