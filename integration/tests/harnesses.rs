//! The real agent harnesses, with scripted models. Each gives the same result as under runc, with the one
//! setting that docs/compatibility.md gives for it.
//!
//! Engines: docker-28
//! Needs: harnesses toolbox debian archive
//! Long: it fetches the harnesses

use agentrt_integration::mock::Archive;
use agentrt_integration::{
    Cmd, DEBIAN, Profile, Run, Scratch, TOOLBOX, agentrt, build_image, docker, json, sh, unique,
};

/// Python with the packages of `harness`.
fn python(harness: &str) -> Cmd {
    Cmd::new("python3")
        .env("PYTHONPATH", format!("/opt/{harness}"))
        .env("PYTHONWARNINGS", "ignore")
        .env("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        .limit(300)
}

fn benchmark_with(archive: &Archive, more: &str) -> Profile {
    Profile::new(format!(
        "extends = 'benchmark'\nnetwork.allow = ['{}']\n{more}",
        archive.0.name
    ))
}

fn debian_with(archive: &Archive) -> String {
    build_image(&format!("FROM {DEBIAN}\nRUN {}", archive.configure()))
}

#[test]
fn devcontainers() {
    let image = build_image(&format!(
        "FROM {TOOLBOX}\nRUN useradd -m -u 1000 -s /bin/bash dev"
    ));
    let outcomes = ["runc", "agentrt"].map(|runtime| {
        let scratch = Scratch::new();
        let settings = json!({
            "image": image,
            "remoteUser": "dev",
            "updateRemoteUserUID": false,
            "postCreateCommand": "id -un >made && echo $HOME >~/mark",
            "runArgs": [format!("--runtime={runtime}")],
        });
        scratch.write(
            "project/.devcontainer/devcontainer.json",
            settings.to_string(),
        );
        scratch.chown(1000);
        let project = scratch.join("project");
        let cli = |verb: &str| {
            Cmd::new("/opt/devcontainers/node_modules/.bin/devcontainer")
                .args([verb, "--workspace-folder", "."])
                .dir(&project)
        };
        let up = cli("up").run().json();
        let id = up["containerId"].as_str().unwrap();
        let seen = cli("exec").args(["sh", "-c", "pwd; cat made ~/mark"]).ok();
        docker(["rm", "-f", id]).ok();
        if runtime == "agentrt" {
            agentrt(["apply", id]).ok();
        }
        (up["outcome"].clone(), seen, scratch.read("project/made"))
    });
    assert_eq!(outcomes[0].1, "/workspaces/project\ndev\n/home/dev");
    assert_eq!(outcomes[0], outcomes[1]);
}

/// The test script installs a package, as those of Terminal-Bench do. `oracle` runs the right solution, and `nop` none.
#[test]
fn harbor() {
    let archive = Archive::start();
    let scratch = Scratch::new();
    let image = debian_with(&archive);
    scratch.write(
        "task/task.toml",
        format!("version = '1.0'\n[environment]\ndocker_image = '{image}'\n"),
    );
    scratch.write(
        "task/instruction.md",
        "Write the answer to /app/answer.json.",
    );
    scratch.write("task/environment/Dockerfile", format!("FROM {image}"));
    scratch.write(
        "task/solution/solve.sh",
        "#!/bin/bash\nmkdir -p /app && echo '{\"n\": 42}' >/app/answer.json\n",
    );
    scratch.write(
        "task/tests/test.sh",
        "#!/bin/bash\napt-get update && apt-get install -y jq\n\
         if jq -e '.n == 42' /app/answer.json >&2; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n",
    );
    let profile = benchmark_with(
        &archive,
        &format!("filesystem.write_through = ['{}/jobs']", scratch.str()),
    );
    for runtime in ["runc".into(), profile.name()] {
        scratch.write(
            "runtime.yaml",
            format!("services:\n  main:\n    runtime: {runtime}\n"),
        );
        for (agent, reward) in [("oracle", "1"), ("nop", "0")] {
            let job = unique("job");
            let ran = python("harbor")
                .args([
                    "/opt/harbor/bin/harbor",
                    "run",
                    "--yes",
                    "--path",
                    "task",
                    "--agent",
                    agent,
                    "--job-name",
                    &job,
                ])
                .args(["--no-delete", "--extra-docker-compose", "runtime.yaml"])
                .env("HARBOR_TELEMETRY", "off")
                .dir(&scratch)
                .run();
            let result = sh(&format!(
                "jq -r '.exception_info.exception_message // .verifier_result.rewards.reward + 0' jobs/{job}/*/result.json"
            ));
            assert_eq!(
                result.dir(&scratch).run().stdout.trim(),
                reward,
                "{runtime}\n{ran}"
            );
        }
    }
    agentrt(["sessions", "--json"]).run().says(&profile.name());
}

/// The image has no working directory, so the sample's files go to `/`.
#[test]
fn inspect() {
    let task = r#"
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python, text_editor

def call(tool, **arguments):
    return ModelOutput.for_tool_call("mockllm/model", tool, arguments)

outputs = [
    call("bash", command="cat question.txt; id -un"),
    call("text_editor", command="create", path="/answer.py", file_text="print(6 * 7)"),
    call("python", code="exec(open('/answer.py').read())"),
    ModelOutput.from_content("mockllm/model", "42"),
]
for output in outputs:
    output.usage = ModelUsage()
task = Task(
    dataset=[Sample(input="Answer.", target="42", files={"question.txt": "six times seven, "})],
    solver=[use_tools(bash(), python(), text_editor()), generate()],
    scorer=includes(),
    sandbox=("docker", "compose.yaml"),
)
[log] = eval(task, model=get_model("mockllm/model", custom_outputs=outputs), display="none")
assert log.status == "success", log.error
print([(it.text, it.error) for it in log.samples[0].messages if it.role == "tool"], log.samples[0].scores["includes"].value)
"#;
    let profile = Profile::new("extends = 'benchmark'");
    let outcomes = ["runc".into(), profile.name()].map(|runtime| {
        let scratch = Scratch::new();
        let service = json!({
            "image": TOOLBOX, "x-local": true, "runtime": runtime, "init": true, "command": "tail -f /dev/null",
            "network_mode": "none", "stop_grace_period": "1s",
        });
        scratch.write("compose.yaml", json!({"services": {"default": service}}).to_string());
        python("inspect-ai").args(["-c", task]).dir(&scratch).ok()
    });
    assert!(
        outcomes[0].contains(r"seven, root\n") && outcomes[0].ends_with("('42\\n', None)] C"),
        "{}",
        outcomes[0]
    );
    assert_eq!(outcomes[0], outcomes[1]);
}

#[test]
fn mini_swe_agent() {
    let program = r#"
import sys
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output

commands = [
    "apt-get -qq update && apt-get -qq install -y jq >/dev/null 2>&1",
    "mkdir /testbed && jq -n '6 * 7' >/testbed/answer",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat /testbed/answer; id -un",
]
model = DeterministicModel(outputs=[make_output("Next.", [{"command": it}], cost=0) for it in commands])
environment = DockerEnvironment(image=sys.argv[1], timeout=120, run_args=["--rm", "--runtime", sys.argv[2]])
result = DefaultAgent(model, environment, system_template="Act.", instance_template="{{task}}").run("Answer.")
print(result["exit_status"], result["submission"])
"#;
    let archive = Archive::start();
    let image = debian_with(&archive);
    let profile = benchmark_with(&archive, "");
    for runtime in ["runc".into(), profile.name()] {
        let ran = python("mini-swe-agent")
            .args(["-c", program, &image, &runtime])
            .run();
        ran.exits(0).says("Submitted 42\nroot");
    }
}

/// As SWE-agent uses it: a repository is uploaded to `/NAME`, given to root, and worked on in a shell.
#[test]
fn swe_rex() {
    let program = r#"
import asyncio, sys
from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import BashAction, Command, CreateBashSessionRequest, UploadRequest

async def main():
    deployment = DockerDeployment(image=sys.argv[1], pull="never", docker_args=["--runtime", sys.argv[2]])
    await deployment.start()
    try:
        runtime = deployment.runtime
        await runtime.upload(UploadRequest(source_path="project", target_path="/project"))
        await runtime.execute(Command(command="chown -R root:root project", shell=True, check=True))
        await runtime.create_session(CreateBashSessionRequest())
        await runtime.run_in_session(BashAction(command="cd /project && echo more >>file"))
        seen = await runtime.run_in_session(BashAction(command="echo seen $(cat file) $(stat -c %U file)"))
        print(seen.output)
    finally:
        await deployment.stop()

asyncio.run(main())
"#;
    let install = r#"cp -r /server /opt/ && printf '#!/bin/sh\nPYTHONPATH=/opt/server exec python3 -S /opt/server/bin/swerex-remote "$@"' |
        install /dev/stdin /usr/local/bin/swerex-remote"#;
    let installed = Run::toolbox()
        .control()
        .volume("/opt/swe-rex-server", "/server")
        .sh(install);
    installed.ok();
    let image = unique("lab.test/swe-rex");
    docker(["commit", &installed.container.name, &image]).ok();

    let scratch = Scratch::new();
    scratch.write("project/file", "text\n");
    let profile = Profile::new("extends = 'benchmark'\nnetwork.ports = [8000]");
    for runtime in ["runc".into(), profile.name()] {
        let ran = python("swe-rex")
            .args(["-c", program, &image, &runtime])
            .dir(&scratch)
            .run();
        ran.exits(0).says("seen text more root");
    }
}
