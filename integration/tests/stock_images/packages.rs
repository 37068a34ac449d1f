//! Each language's package manager installs where the image keeps its packages.

use agentrt_integration::{BUSYBOX, Profile, Run, STOCK, Scratch, TOOLBOX, unique};

use crate::{derived, works_as_under_runc};

/// Leaves the wheel of a package with the command `greet` in /wheels.
const WHEEL: &str = r#"RUN mkdir /src && cd /src && echo 'def main(): print("hello")' >greet.py \
 && echo 'import setuptools; setuptools.setup(name="greet", version="1", py_modules=["greet"], entry_points={"console_scripts": ["greet=greet:main"]})' >setup.py \
 && python3 setup.py -q bdist_wheel -d /wheels 2>/dev/null
"#;
const PIP_INSTALL: &str = "pip install -q --no-index /wheels/*.whl";
/// The same for npm, in /packed.
const TARBALL: &str = r#"RUN mkdir /packed && cd /packed && printf '#!/usr/bin/env node\nconsole.log("hello")' >greet.js \
 && echo '{"name": "greet", "version": "1.0.0", "bin": "greet.js"}' >package.json && npm pack --silent && rm -r /root/.npm
"#;
const NPM_INSTALL: &str = "npm install --silent --offline -g /packed/*.tgz";

#[test]
fn go_fetches_a_module_and_installs_its_command() {
    let run = derived(
        TOOLBOX,
        r#"ENV GOPATH=/go PATH=/go/bin:$PATH GOPROXY=file:///proxy GONOSUMDB=* GOFLAGS=-modcacherw CGO_ENABLED=0
RUN mkdir -p /go/src /go/bin && chmod -R 1777 /go && mkdir -p /proxy/a.test/greet/@v a.test/greet@v1.0.0 \
 && echo 'module a.test/greet' | tee /proxy/a.test/greet/@v/v1.0.0.mod >a.test/greet@v1.0.0/go.mod \
 && echo 'package main; func main() { println("hello") }' >a.test/greet@v1.0.0/main.go \
 && echo v1.0.0 >/proxy/a.test/greet/@v/list && echo '{"Version": "v1.0.0"}' >/proxy/a.test/greet/@v/v1.0.0.info \
 && jar -cMf /proxy/a.test/greet/@v/v1.0.0.zip a.test/greet@v1.0.0/*
WORKDIR /work"#,
    );
    works_as_under_runc(
        &run,
        "go install a.test/greet@v1.0.0 && bash -lc /go/bin/greet 2>&1",
        "hello",
    );
    assert_eq!(
        run.sh("touch /go/bin/x; chmod +x /go/bin/x; bash -lc 'command -v x'")
            .ok(),
        "/go/bin/x"
    );
}

#[test]
fn cargo_fetches_a_crate_and_installs_its_command() {
    let run = derived(
        STOCK,
        r#"ENV CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
RUN mkdir -p $CARGO_HOME/bin && cargo new -q /greet && cd /greet && git add . \
 && git -c user.name=a -c user.email=a@a.test commit -qm first && chmod -R a+w $CARGO_HOME"#,
    );
    works_as_under_runc(
        &run,
        "cargo install -q --debug --git file:///greet && greet",
        "Hello, world!",
    );
}

#[test]
fn gem_installs_in_the_images_bundle() {
    let run = derived(
        STOCK,
        r#"ENV GEM_HOME=/usr/local/bundle BUNDLE_APP_CONFIG=/usr/local/bundle PATH=/usr/local/bundle/bin:$PATH
RUN mkdir -m 1777 $GEM_HOME && mkdir -p /gem/bin && cd /gem && echo 'puts "hello"' >bin/greet \
 && echo 'Gem::Specification.new("greet", "1") { |s| s.summary = "a"; s.author = "a"; s.executables = ["greet"] }' >greet.gemspec \
 && gem build -q greet.gemspec 2>/dev/null"#,
    );
    works_as_under_runc(
        &run,
        "gem install --silent -N --local /gem/*.gem && greet",
        "hello",
    );
}

#[test]
fn pip_installs_in_a_virtualenv_that_a_variable_or_only_the_path_names() {
    let base = format!("{WHEEL}RUN python3 -m venv /opt/venv\n");
    let on_the_path = derived(TOOLBOX, &format!("{base}ENV PATH=/opt/venv/bin:$PATH"));
    works_as_under_runc(
        &on_the_path,
        &format!("{PIP_INSTALL} && command -v greet"),
        "/opt/venv/bin/greet",
    );
    let named = derived(TOOLBOX, &format!("{base}ENV VIRTUAL_ENV=/opt/venv"));
    works_as_under_runc(
        &named,
        &format!("/opt/venv/bin/{PIP_INSTALL} && /opt/venv/bin/greet"),
        "hello",
    );
}

/// The script makes the writes that conda does: to its history, its cache of packages, and the prefix.
#[test]
fn a_conda_prefix_on_the_path_is_writable() {
    let run = derived(
        BUSYBOX,
        "ENV PATH=/opt/conda/bin:$PATH
RUN mkdir -p /opt/conda/bin /opt/conda/conda-meta /opt/conda/pkgs && touch /opt/conda/conda-meta/history",
    );
    let script = "cd /opt/conda; echo more >>conda-meta/history && echo 'echo hello' >pkgs/greet &&
        chmod +x pkgs/greet && ln pkgs/greet bin/ && greet";
    works_as_under_runc(&run, script, "hello");
}

#[test]
fn npm_installs_in_the_images_own_prefix_or_beneath_nvm() {
    let prefix = "ENV NPM_CONFIG_PREFIX=/usr/local/share/npm-global PATH=/usr/local/share/npm-global/bin:$PATH";
    let run = derived(TOOLBOX, &format!("{TARBALL}{prefix}"));
    works_as_under_runc(&run, &format!("{NPM_INSTALL} && greet"), "hello");

    let nvm = "ENV NVM_DIR=/usr/local/nvm PATH=/usr/local/nvm/versions/node/v18/bin:$PATH
RUN mkdir -p $NVM_DIR/versions/node/v18/lib";
    let run = derived(TOOLBOX, &format!("{TARBALL}{nvm}"));
    let script = format!("{NPM_INSTALL} --prefix $NVM_DIR/versions/node/v18 && greet");
    works_as_under_runc(&run, &script, "hello");
}

#[test]
fn npm_installs_with_its_cache_and_its_modules_in_named_volumes() {
    let project = Scratch::new();
    let mut run = derived(TOOLBOX, TARBALL)
        .volume(&project, "/work")
        .workdir("/work");
    for place in ["/root/.npm", "/work/node_modules"] {
        run = run.flags(["-v", &format!("{}:{place}", unique("volume"))]);
    }
    let script = format!("{NPM_INSTALL} --global=false && node_modules/.bin/greet");
    assert_eq!(run.sh(&script).ok(), "hello");
    assert_eq!(run.control().sh(&script).ok(), "hello");
}

#[test]
fn uv_installs_in_the_systems_python() {
    let uv = format!(
        "COPY --from={STOCK} /opt/uv/bin/uv /usr/local/bin/\nRUN rm /usr/lib/python3*/EXTERNALLY-MANAGED"
    );
    let run = derived(TOOLBOX, &format!("{WHEEL}{uv}"));
    works_as_under_runc(
        &run,
        "uv pip install -q --system --no-index /wheels/*.whl && greet",
        "hello",
    );
    run.sh("touch /usr/bin/x")
        .fails()
        .says("Read-only file system");
}

#[test]
fn what_is_installed_under_the_home_runs_in_a_login_shell() {
    let run = derived(TOOLBOX, &format!("{WHEEL}{TARBALL}")).env("PIP_BREAK_SYSTEM_PACKAGES", "1");
    for install in [PIP_INSTALL, NPM_INSTALL] {
        works_as_under_runc(&run, &format!("{install} && bash -lc greet"), "hello");
    }
}

#[test]
fn no_variable_opens_a_directory_of_the_system() {
    let run = derived(
        BUSYBOX,
        "RUN mkdir -p /usr/bin /usr/local/bin /etc/ssl && ln -s /usr /go && touch /usr/pyvenv.cfg
ENV GOPATH=/go:/ CARGO_HOME=/usr/local GEM_HOME=/etc/ssl NVM_DIR=/proc/sys VIRTUAL_ENV=/bin PATH=/usr/bin:/bin",
    );
    let script = "for place in / /usr /usr/bin /usr/local /etc/ssl /bin; do touch $place/x 2>/dev/null && echo $place; done; true";
    assert_eq!(run.control().sh(script).ok().lines().count(), 6);
    assert_eq!(run.sh(script).ok(), "");
}

#[test]
fn a_profile_can_name_any_variable() {
    let run = Run::busybox().env("TOOLS", "/opt/tools");
    let script = "mkdir -p $TOOLS && touch $TOOLS/x";
    run.sh(script).fails().says("Read-only file system");
    let profile = Profile::new("filesystem.writable = ['...', '$TOOLS', '$UNSET']");
    run.profile(&profile).sh(script).ok();
}

#[test]
fn nginx_starts_as_its_image_lays_it_out() {
    let run = derived(
        STOCK,
        r#"RUN mkdir /var/cache/nginx && ln -sf /dev/stderr /var/log/nginx/error.log && echo 'user www-data; \
 pid /var/run/nginx.pid; events {} http { client_body_temp_path /var/cache/nginx/client_temp; \
 server { listen 80; return 200 served; } }' >/etc/nginx/nginx.conf"#,
    );
    works_as_under_runc(&run, "nginx && curl -s localhost", "served");
}

/// Its entry point gives the data to the user `postgres` only if it is root.
#[test]
fn postgres_starts_as_its_image_lays_it_out() {
    let run = derived(
        STOCK,
        r#"ENV PGDATA=/var/lib/postgresql/data PATH=$PATH:/usr/lib/postgresql/15/bin
RUN install -d -o postgres -g postgres -m 3777 /var/run/postgresql && install -d -o postgres -g postgres -m 1777 $PGDATA \
 && printf '%s\n' '#!/bin/bash -e' 'chmod 700 $PGDATA || :' 'chmod 3775 /var/run/postgresql || :' \
   'if [ $(id -u) = 0 ]; then chown -R postgres $PGDATA /var/run/postgresql; exec gosu postgres $0 "$@"; fi' \
   'initdb -N -U postgres -A trust >/dev/null; pg_ctl -s -w -l /tmp/log start; exec "$@"' >/usr/local/bin/entry \
 && chmod +x /usr/local/bin/entry
VOLUME /var/lib/postgresql/data
ENTRYPOINT ["entry"]"#,
    );
    let script = "psql -U postgres -Atc 'select 6 * 7'";
    works_as_under_runc(&run, script, "42");
    let benchmark = run.profile(&Profile::new("extends = 'benchmark'"));
    assert_eq!(
        benchmark.sh(&format!("id -un; {script}")).ok(),
        "postgres\n42"
    );
}

#[test]
fn an_entry_point_that_insists_on_root_is_told_the_profile_and_starts_under_it() {
    let run = derived(
        STOCK,
        r#"RUN mkdir /data && printf '%s\n' '#!/bin/sh -e' 'chown -R redis:redis .' 'exec /usr/sbin/gosu redis "$@"' >/entry && chmod +x /entry
VOLUME /data
WORKDIR /data
ENTRYPOINT ["/entry"]"#,
    );
    let script = "redis-server --daemonize yes >/dev/null; wait-for-it -q localhost:6379; redis-cli save; id -un; stat -c %U .";
    assert_eq!(run.control().sh(script).ok(), "OK\nredis\nredis");
    run.sh(script).fails().says("`benchmark`");
    let benchmark = run.profile(&Profile::new("extends = 'benchmark'"));
    assert_eq!(benchmark.sh(script).ok(), "OK\nredis\nredis");
}

#[test]
fn a_rename_between_two_writable_places_is_a_copy_unless_the_whole_image_is_writable() {
    let script =
        "touch /tmp/x; python3 -c 'import os; os.rename(\"/tmp/x\", os.path.expanduser(\"~/x\"))'";
    let run = Run::toolbox();
    run.control().sh(script).ok();
    run.sh(script).fails().says("cross-device");
    run.profile(&Profile::new("extends = 'coding'"))
        .sh(script)
        .ok();
}
