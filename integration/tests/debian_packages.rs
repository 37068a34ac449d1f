//! Real packages install under `benchmark`, each in a fresh container, and then work as under runc.
//!
//! Engines: docker-28
//! Needs: debian archive
//! Long: it installs each of them twice

use agentrt_integration::mock::Archive;
use agentrt_integration::{DEBIAN, Profile, Run};

/// After `packages` are installed, `script` prints `expected`.
#[track_caller]
fn works(packages: &str, script: &str, expected: &str) {
    let archive = Archive::start();
    let profile = Profile::new(format!(
        "extends = 'benchmark'\nnetwork.allow = ['{}']",
        archive.0.name
    ));
    let run = Run::image(DEBIAN)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .profile(&profile);
    let install = format!(
        "{} && apt-get -qq update && apt-get -qq install -y --no-install-recommends {packages}",
        archive.configure()
    );
    for run in [run.clone(), run.control()] {
        let container = run.flags(["--init"]).start();
        container
            .exec_with(&[], &["sh", "-c", &install])
            .limit(600)
            .ok();
        assert_eq!(container.exec(script).ok(), expected);
    }
}

macro_rules! packages {
    ($($name:ident: $packages:literal, $script:literal => $expected:literal;)*) => {$(
        #[test]
        fn $name() {
            works($packages, $script, $expected);
        }
    )*};
}

packages! {
    postgresql: "postgresql",
        "service postgresql start >/dev/null; su postgres -c 'createdb app; psql -At app -c \"select 42\"'" => "42";
    mariadb: "mariadb-server", "service mariadb start >/dev/null; mariadb -Ne 'select current_user()'" => "root@localhost";
    redis: "redis-server", "service redis-server start >/dev/null; redis-cli set a b; redis-cli save" => "OK\nOK";
    memcached: "memcached",
        "service memcached start >/dev/null; until bash -c '</dev/tcp/localhost/11211'; do sleep 0.1; done; echo up" => "up";
    nginx: "nginx curl", "service nginx start >/dev/null; curl -fs localhost | grep -c '<title>Welcome'" => "1";
    apache: "apache2 curl", "service apache2 start >/dev/null; curl -fs localhost | grep -c '<title>Apache2'" => "1";
    jre: "default-jre-headless",
        "java -version 2>&1 | grep -c '^openjdk version'; keytool -list -cacerts -storepass changeit | grep -m 1 -o debian:" => "1\ndebian:";
    git: "git", "git init -q /r; cd /r; git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m a; git log --format=%s" => "a";
    gcc: "gcc libc6-dev", "echo 'int main() { return 3; }' | gcc -x c -; ./a.out; echo $?" => "3";
    pip: "python3-pip", "pip list 2>/dev/null | grep -o '^pip'" => "pip";
    node: "nodejs", "node -p 'process.getuid()'" => "0";
    ruby: "ruby", "ruby -e 'Process::Sys.setuid(1); p Process.uid'" => "1";
    sqlite: "sqlite3", "sqlite3 /var/db 'create table a (b); insert into a values (42); select * from a'" => "42";
    jq: "jq", "jq -n 6*7" => "42";
    tmux: "tmux", "tmux new -d -s a; tmux ls -F '#S'" => "a";
    sudo: "sudo", "useradd dev; echo 'dev ALL=NOPASSWD: ALL' >/etc/sudoers.d/dev; su - dev -c 'sudo id -u' | tail -n 1" => "0";
    cron: "cron", "echo '@reboot id -un >/tmp/ran' | crontab -u daemon -; service cron start >/dev/null
        until [ -s /tmp/ran ]; do sleep 0.1; done; cat /tmp/ran" => "daemon";
    dbus: "dbus", "service dbus start >/dev/null
        dbus-send --system --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames | grep -c -m 1 DBus" => "1";
    rsyslog: "rsyslog", "rsyslogd 2>/dev/null; logger hello; until grep -os -m 1 hello /var/log/syslog; do sleep 0.1; done" => "hello";
    locales: "locales", "echo 'de_DE.UTF-8 UTF-8' >/etc/locale.gen; locale-gen >/dev/null; LANG=de_DE.UTF-8 date -d @0 +%B" => "Januar";
    man: "man-db", "mandb -q; whatis man | grep -c -m 1 manuals" => "1";
    certificates: "ca-certificates", "update-ca-certificates -f >/dev/null; test -s /etc/ssl/certs/ca-certificates.crt && echo whole" => "whole";
    ping: "iputils-ping", "ping -c 1 127.0.0.1 | grep -o '1 received'" => "1 received";
    ssh: "openssh-server", "useradd -m -p '*' dev; service ssh start >/dev/null
        su - dev -c 'ssh-keygen -q -N \"\" -f .key; mkdir .ssh; cp .key.pub .ssh/authorized_keys
        ssh -q -i .key -o StrictHostKeyChecking=no localhost id -un'" => "dev";
    postfix: "postfix", "service postfix start >/dev/null; echo hello | sendmail daemon
        until grep -rhs hello /var/mail; do sleep 0.1; done" => "hello";
}
