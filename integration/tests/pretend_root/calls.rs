//! Ids, owners and modes, as the real root has them.

use agentrt_integration::{Run, STOCK, build_image};

use crate::{under, works_as_for_root};

#[test]
fn users_can_be_made_and_become() {
    let script = "groupadd team && useradd -m -G team -s /bin/sh dev && id
        su - dev -c 'id; pwd'; su dev -c 'su root -c id' </dev/null 2>/dev/null || echo no way back
        gosu dev:team id -gn; sudo -u dev env -i id -un; runuser -u dev -- id -un
        setpriv --reuid dev --regid dev --clear-groups --inh-caps=-all --bounding-set=-all id -un
        python3 -c 'import os; os.seteuid(1); os.seteuid(0); os.setuid(1); print(os.getresuid()); os.setuid(0)' 2>&1 | tail -n 2 | sort";
    works_as_for_root(&Run::image(STOCK), script, "Operation not permitted");
}

#[test]
fn owners_are_kept() {
    let script = "cd /srv; useradd dev; mkdir -m 777 shared; touch file; chmod 440 file; chown dev:mail file
        su dev -c 'touch shared/own; mkdir shared/directory; chown root shared/own' 2>&1
        install -d -o dev -g mail -m 2775 team; mkdir team/roots; su dev -c 'touch team/own; stat -c %U:%G team/*'
        touch shut; chown dev shut; chmod 0 shut; stat -c %U shut
        cp -p file copy; tar -cf - file | tar -xf - -C shared
        stat -c '%n %U %G %a' file copy shared/* /etc/passwd /etc/shadow /var/lib/postgresql /etc/postgresql/15/main/pg_hba.conf";
    works_as_for_root(&Run::image(STOCK), script, "copy dev mail 440");
}

#[test]
fn modes_do_not_hinder_root() {
    let image = build_image(&format!(
        "FROM {STOCK}\nRUN echo old >/usr/share/anothers && chown 7:7 /usr/share/anothers && chmod 555 /usr/bin"
    ));
    let script = "cd /srv; mkdir shut; echo a >shut/file; chmod 0 shut/file; chmod 555 shut
        echo b >>shut/file; echo c | tee -a shut/file; test -w shut/file && mv shut/file shut/moved; cat shut/moved
        stat -c %a shut shut/moved; mkdir shut/inner; chmod 0 shut; ls shut >/dev/null && rm -r shut || echo left
        mkfifo fifo; test -p fifo && touch /usr/bin/new
        echo new >>/usr/share/anothers; cat /usr/share/anothers; chroot / echo done";
    works_as_for_root(
        &Run::image(&image),
        script,
        "a\nb\nc\n555\n0\nold\nnew\ndone",
    );
}

#[test]
fn sudo_takes_the_usual_options() {
    let image = build_image(&format!(
        "FROM {STOCK}\nRUN useradd -m -s /bin/bash dev && echo 'dev ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/dev\nUSER dev"
    ));
    let script = r#"sudo -v && sudo -n id -un; id -un; /usr/bin/sudo id -u; sudo -Eu postgres -g mail -- id -gn
        sudo --user=postgres A=1 sh -c 'echo $A $HOME $USER $SUDO_USER'; sudo -iu postgres pwd; echo 'echo $HOME' | sudo -s
        echo text | sudo tee /etc/new; sudo sudo -u '#1' id -un; sudo su -c 'id -u'; sudo sh -c 'exit 3'; echo $?
        env -i sudo id -u; sudo -i echo '$HOME' 'a; b'; sudo -b sh -c 'echo later' | cat
        touch ~/own; sudo no-such-program 2>/dev/null; echo $?; sudo -u nobody-at-all true 2>/dev/null; echo $?"#;
    let run = Run::image(&image);
    assert_eq!(
        under("coding", &run).sh(script).ok(),
        run.control().sh(script).ok()
    );
}

#[test]
fn an_exec_as_a_user_is_the_one_that_root_knows() {
    let image = Run::image(STOCK);
    for run in [
        image.control(),
        under("benchmark", &image),
        under("coding", &image),
    ] {
        let container = run.start();
        let prepare = "useradd -m late && touch /tmp/mails && chown mail /tmp/mails && service postgresql start";
        container
            .exec_with(&[], &["sudo", "sh", "-c", prepare])
            .ok();
        let as_user = |user, script| {
            container
                .exec_with(&["-u", user], &["sh", "-c", script])
                .ok()
        };
        assert_eq!(
            as_user("postgres", "psql -Atc 'select current_user'"),
            "postgres"
        );
        assert_eq!(
            as_user("late", "touch ~/own; echo $HOME; stat -c %U /tmp/mails"),
            "/home/late\nmail"
        );
        assert_eq!(
            container.exec("sudo stat -c %U /home/late/own").ok(),
            "late"
        );
    }
}

#[test]
fn a_chroot_that_would_change_what_paths_mean_is_refused() {
    let run = Run::image(STOCK);
    let script = "mkdir -p /other /run/sshd; python3 -c 'import os; os.chroot(\"/other\")'";
    run.control().sh(script).ok();
    under("benchmark", &run)
        .sh(script)
        .fails()
        .says("Operation not permitted");
    under("benchmark", &run)
        .sh("mkdir /run/sshd; chroot /run/sshd echo outside")
        .fails()
        .never_says("outside\n");
}

/// As apk does, it runs a script after `chroot(".")`, with an environment of its own.
#[test]
fn a_musl_program_pretends_too() {
    let image = build_image(&format!(
        r#"FROM {STOCK}
RUN printf '%s\n' '#include <stdio.h>' '#include <unistd.h>' '#include <sys/stat.h>' 'int main(int n, char **a) {{ struct stat s;' \
 'fclose(fopen("/file", "w")); if (chown("/file", 5, 6) || stat("/file", &s) || chdir("/") || chroot(".")) return 1;' \
 'if (n == 1) return execve("/musl", (char *[]){{"musl", "again", 0}}, (char *[]){{0}});' \
 'printf("%d %d:%d ", getuid(), s.st_uid, s.st_gid); setuid(7); printf("%d %d", geteuid(), setuid(0)); }}' \
 | musl-gcc -o /musl -x c -"#
    ));
    let run = Run::image(&image);
    works_as_for_root(&run, "/musl", "0 5:6 7 -1");
    assert_eq!(
        under("coding", &run).sh("/musl || sudo /musl").ok(),
        "0 5:6 7 -1"
    );
}

#[test]
fn a_sanitiser_still_works() {
    let script = "cd /tmp; echo 'int main(int n) { char a[1]; return a[n]; }' | gcc -fsanitize=address -x c - && ./a.out";
    under("coding", &Run::image(STOCK))
        .sh(script)
        .fails()
        .says("stack-buffer-overflow");
}
