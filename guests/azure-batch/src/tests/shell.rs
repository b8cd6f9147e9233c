//! Runs whole tasks through a real bash, with a `docker` that only records its arguments.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use davit_sdk::*;
use fastrand::Rng;

use crate::{plan, task};

const DOCKER: &str = r#"#!/bin/bash
printf '%s\0' "$#" "$@" >>"$SCRATCH/calls"
case "$1 $2" in
  'volume inspect') echo "$SCRATCH/volume" ;;
  'container inspect') echo /dev/null ;;
  login*) cat >"$SCRATCH/password" ;;
  wait*) echo 0 ;;
esac
"#;

/// Whatever a shell or Docker might act on. Should any of it run, it leaves a file named `escaped` in the scratch folder.
const FRAGMENTS: [&str; 30] = [
    "'",
    "\"",
    "\\",
    "'\\''",
    "$(touch escaped)",
    "`touch escaped`",
    "; touch escaped;",
    "\ntouch escaped\n",
    "$HOME",
    "${pod}",
    "!!",
    "*",
    "~",
    "#",
    "&",
    "|",
    "> escaped",
    "{a,b}",
    " ",
    "\t",
    "\r",
    "\u{1}",
    "\u{7f}",
    "é",
    "漢",
    "%s",
    "--privileged",
    "-",
    ",source=",
    "=",
];

fn text(random: &mut Rng) -> String {
    (0..random.usize(..8)).map(|_| FRAGMENTS[random.usize(..FRAGMENTS.len())]).collect()
}

struct Run {
    scratch: PathBuf,
    calls: Vec<Vec<String>>,
}

impl Run {
    fn of(name: &str, workload: &Workload) -> Self {
        let scratch = std::env::temp_dir().join(format!("davit-batch-{}-{name}", std::process::id()));
        fs::create_dir_all(scratch.join("volume")).unwrap();
        for (program, script) in [("docker", DOCKER), ("chown", "#!/bin/sh\n")] {
            // Written by another process: a file that a sibling test's child holds open for writing cannot be run.
            let write = Command::new("sh")
                .args(["-c", r#"printf %s "$1" >"$2""#, "sh", script])
                .arg(scratch.join(program))
                .status();
            assert!(write.unwrap().success());
            fs::set_permissions(scratch.join(program), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let task = task::translate(workload, "pause").unwrap();
        let settings = task["environmentSettings"].as_array().unwrap().iter();
        let output = Command::new("sh")
            .args(["-c", task["commandLine"].as_str().unwrap()])
            .envs(settings.map(|setting| (setting["name"].as_str().unwrap(), setting["value"].as_str().unwrap())))
            .env("PATH", format!("{}:/usr/bin:/bin", scratch.display()))
            .env("SCRATCH", &scratch)
            .current_dir(&scratch)
            .output()
            .unwrap();
        assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        assert!(!scratch.join("escaped").exists(), "{name}: the pod's text ran as a command");

        let recorded = fs::read_to_string(scratch.join("calls")).unwrap();
        let (mut words, mut calls) = (recorded.split_terminator('\0'), Vec::new());
        while let Some(count) = words.next() {
            calls.push(strings(words.by_ref().take(count.parse().unwrap())));
        }
        Self { scratch, calls }
    }

    fn call(&self, verb: &str) -> &[String] {
        self.calls.iter().find(|call| call[0] == verb).unwrap()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

#[test]
fn any_word_comes_back_from_the_shell_unchanged() {
    let mut random = Rng::with_seed(1);
    let mut words: Vec<_> = (0..2000).map(|_| text(&mut random)).collect();
    words.extend((1..=0x17f).filter_map(char::from_u32).map(String::from));
    let quoted: Vec<_> = words.iter().map(|word| plan::quote(word).unwrap()).collect();
    let script = format!("printf '%s\\0' {}", quoted.join(" "));
    let output = Command::new("bash").args(["-c", &script]).current_dir(std::env::temp_dir()).output().unwrap();
    assert_eq!(strings(String::from_utf8(output.stdout).unwrap().split_terminator('\0')), words);
}

#[test]
fn every_field_of_a_pod_reaches_docker_as_text() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let [image, program, word, argument, folder, name, value, target, file, server, username, password] =
            std::array::from_fn(|_| text(&mut random));
        let content: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
        let mut workload = testing::workload();
        let files = vec![File { path: format!("a/f{file}"), content: content.clone(), ..File::default() }];
        workload.volumes = vec![Volume { name: "v".into(), source: VolumeSource::Files(files) }];
        workload.containers[0] = Container {
            image: image.clone(),
            pull_policy: PullPolicy::Always,
            credentials: vec![RegistryCredential {
                server: server.clone(),
                username: username.clone(),
                password: password.clone(),
            }],
            command: vec![program.clone(), word.clone()],
            args: vec![argument.clone()],
            working_dir: format!("/{folder}"),
            env: vec![EnvVar { name: name.clone(), value: EnvValue::Secret(value.clone()) }],
            mounts: vec![Mount { volume: "v".into(), path: format!("/{target}"), read_only: true, ..Mount::default() }],
            ..testing::container("main")
        };

        let run = Run::of(&format!("seed-{seed}"), &workload);
        let pod = run.call("run").iter().find_map(|word| word.strip_prefix("--name=")).unwrap();
        let expected = [
            "--stop-timeout=30".into(),
            format!("--env={name}={value}"),
            format!("--volume={pod}_v:/{target}:ro,nocopy"),
            format!("--workdir=/{folder}"),
            format!("--entrypoint={program}"),
            "--".into(),
            image.clone(),
            word,
            argument,
        ];
        assert_eq!(run.call("create")[7..], expected, "seed {seed}");
        assert_eq!(run.call("login")[1..], [&format!("--username={username}"), "--password-stdin", "--", &server]);
        assert_eq!(run.call("pull")[2..], ["--", &image]);
        assert_eq!(fs::read_to_string(run.scratch.join("password")).unwrap(), password);
        assert_eq!(fs::read(run.scratch.join(format!("volume/a/f{file}"))).unwrap(), content);
    }
}

#[test]
fn a_pod_far_larger_than_a_command_line_runs() {
    let mut workload = testing::workload();
    let variable = |number| EnvVar { name: format!("V{number}"), value: EnvValue::Plain("é'".repeat(500)) };
    workload.containers[0].env = (0..100).map(variable).collect();
    let run = Run::of("large", &workload);
    assert_eq!(run.call("create").iter().filter(|word| word.ends_with(&"é'".repeat(500))).count(), 100);
}

#[test]
fn limits_and_gpus_reach_docker() {
    let mut workload = testing::workload();
    workload.containers[0].limits = vec![("cpu".into(), 1500), ("memory".into(), 1 << 30), (plan::GPU.into(), 1)];
    let run = Run::of("limits", &workload);
    for option in ["--cpu-quota=150000", "--memory=1073741824", "--runtime=nvidia"] {
        assert!(run.call("create").contains(&option.into()), "{option}");
    }
}
