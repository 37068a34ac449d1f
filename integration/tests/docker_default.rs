//! agentrt as Docker's default runtime: builds work, and nothing else gets what a build's step gets.
//! One test alone, as it changes the daemon for all.
//!
//! Engines: docker-20 docker-28 docker-28-rootless

use std::thread;

use agentrt_integration::{BUSYBOX, Cmd, Engine, Scratch, agentrt, docker, eventually, unique};
use serde_json::{Value, json};

fn classic_build(dockerfile: &str, name: &str) -> agentrt_integration::Output {
    let context = Scratch::new();
    context.write("Dockerfile", format!("FROM {BUSYBOX}\n{dockerfile}"));
    docker(["build", "--network=none", "-t", name, context.str()])
        .env("DOCKER_BUILDKIT", "0")
        .run()
}

fn socket() -> &'static str {
    match Engine::current().is_rootless() {
        true => "/run/user/1500/docker.sock",
        false => "/run/docker.sock",
    }
}

/// The uid in a container that is made through the API, with all of a step's own settings.
fn uid_of_a_copy(step: &Value) -> String {
    let mut request = step["Config"].clone();
    request["HostConfig"] = step["HostConfig"].clone();
    request["Cmd"] = json!(["sh", "-c", "exit $(($(id -u) % 100))"]);
    let created = Cmd::new("curl")
        .args([
            "-sS",
            "--unix-socket",
            socket(),
            "--json",
            &request.to_string(),
            "http://docker/containers/create",
        ])
        .run()
        .json();
    let id = created["Id"].as_str().unwrap();
    docker(["start", id]).ok();
    docker(["wait", id]).ok()
}

/// A context's directory stands for a build that is between two steps.
fn no_option_of_the_sdk_makes_a_step(image: &str) {
    const RUN: &str = "import docker, sys
container = docker.DockerClient(sys.argv[1]).containers.run(sys.argv[2], ['sh', '-c', 'exit $(($(id -u) % 100))'],
    detach=True, log_config={'type': 'none'}, healthcheck={'test': ['NONE']}, network_mode='none')
print(container.wait()['StatusCode'])";
    let context = docker(["info", "-f", "{{.DockerRootDir}}/tmp/docker-builder1"]).ok();
    std::fs::create_dir(&context).unwrap();
    let uid = Cmd::new("python3")
        .args(["-c", RUN, &format!("unix://{}", socket()), image])
        .ok();
    std::fs::remove_dir(context).unwrap();
    assert_eq!(uid, "32");
}

#[test]
fn builds_work_and_no_container_passes_for_a_step() {
    let default = || docker(["info", "-f", "{{.DefaultRuntime}}"]).ok();
    let own = if Engine::current().is_rootless() {
        "/home/lab/.config"
    } else {
        "/etc"
    };
    let file = || std::fs::read(format!("{own}/docker/daemon.json")).unwrap();
    agentrt(["uninstall", "docker"]).ok();
    let before = file();
    agentrt(["install", "docker", "--default"])
        .run()
        .exits(0)
        .says("has reloaded")
        .says("docker build");
    assert_eq!(default(), "agentrt");

    // The image takes on as much of a step's looks as an image can.
    let image = unique("lab.test/built");
    classic_build(
        "RUN id -u >/bin/built-by && echo x >/etc/owned && chown 7 /etc/owned\nONBUILD RUN true\nRUN touch /bin/second\nHEALTHCHECK NONE",
        &image,
    )
    .ok();
    classic_build("RUN exit 3", &unique("failing"))
        .fails()
        .says("non-zero code: 3");
    let id = docker(["inspect", "-f", "{{.Id}}", &image]).ok();
    let script = "cat /bin/built-by; stat -c %u /etc/owned; id -u";
    assert_eq!(
        docker(["run", "--rm", &image, "sh", "-c", script]).ok(),
        "0\n7\n65532"
    );

    no_option_of_the_sdk_makes_a_step(&id);

    let step = thread::scope(|scope| {
        let build = scope.spawn(|| classic_build("RUN exec sleep 600", &unique("slow")));
        let running = || docker(["ps", "-q"]).ok();
        eventually("the step runs", || !running().is_empty());
        let step = docker(["inspect", &running()]).run().json()[0].clone();

        let flags = ["--log-driver=none", "--no-healthcheck", "--network=none"];
        let lookalike = docker(["run", "-d"])
            .args(flags)
            .args([&id, "sleep", "600"])
            .ok();
        assert_eq!(docker(["exec", &lookalike, "id", "-u"]).ok(), "65532");
        docker(["rm", "-f", &lookalike]).ok();
        assert_eq!(uid_of_a_copy(&step), "32");

        docker(["kill", step["Id"].as_str().unwrap()]).ok();
        build.join().unwrap().fails();
        step
    });
    assert_eq!(uid_of_a_copy(&step), "32");

    agentrt(["uninstall", "docker"])
        .run()
        .exits(0)
        .says("has reloaded");
    assert_eq!((default(), file()), ("runc".into(), before));
    docker(["run", "--runtime=agentrt", BUSYBOX, "true"])
        .run()
        .fails();
}
