//! `npm install` from a mock registry: through the gate's inspection into a workspace, and directly under runc.

use agentrt_integration::{Bundle, Scratch, json, sh};

use crate::network::{self, ORIGIN};
use crate::{Row, with_tools, workload};

/// 500 packages of twelve files each, and a project that depends on them all.
const REGISTRY: &str = r#"
    mkdir package tarballs
    for file in $(seq 11); do seq 800 | sed "s/.*/exports.f& = () => $file;/" >package/$file.js; done
    for name in $(seq -f p%g 500); do
        echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" >package/package.json
        tar -czf tarballs/$name.tgz package
        printf '{"name": "%s", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "%s", "version": "1.0.0",
            "dist": {"tarball": "https://%s/tarballs/%s.tgz", "shasum": "%s"}}}}' \
            $name $name "$ORIGIN" $name "$(sha1sum <tarballs/$name.tgz | cut -c-40)" >$name
    done
    echo "{\"dependencies\": {$(seq -s, -f '"p%g": "1"' 500)}}" >package.json
"#;

pub fn install() {
    let files = Scratch::new();
    let _origin = network::origin(&files);
    sh(REGISTRY).env("ORIGIN", ORIGIN).dir(&files).ok();
    let profile = network::inspecting(&files);
    let sides = ["agentrt", "runc"].map(|runtime| {
        let (project, mut bundle) = (Scratch::new(), with_tools(runtime));
        project.write("package.json", files.read("package.json"));
        project.write("ca.pem", files.read("ca.pem"));
        bundle.config["root"]["path"] = json!(workload::image(runtime, "/opt/lab/toolbox"));
        bundle.config["annotations"] = json!({"agentrt/profile": profile.name()});
        bundle.push("/process/env", json!("NODE_EXTRA_CA_CERTS=/srv/ca.pem"));
        for (source, destination) in [("/etc/resolv.conf", "/etc/resolv.conf"), ("/opt/lab/node", "/opt")] {
            bundle.push("/mounts", json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind", "ro"]}));
        }
        workload::work_in(&mut bundle, project.str());
        (bundle, project)
    });
    for (work, path) in [
        (
            "`npm install` of 500 packages, inspected",
            "/opt/bin:/usr/bin",
        ),
        ("the same with Debian 12's npm 9", "/usr/bin"),
    ] {
        let row = Row {
            work,
            peer: "runc, direct",
            unit: "ms",
            rounds: 5,
        };
        row.compare(sides.each_ref(), |(bundle, _)| time_with(bundle, path));
    }
}

/// With an empty cache, and the npm that is on `path`.
fn time_with(bundle: &Bundle, path: &str) -> f64 {
    bundle
        .exec("rm -rf node_modules package-lock.json /tmp/cache")
        .ok();
    let install = format!(
        "PATH={path} npm install --registry https://{ORIGIN} --cache /tmp/cache --no-audit --no-fund --no-update-notifier &&
         test -e node_modules/p500/11.js"
    );
    workload::timed(bundle, &install)
}
