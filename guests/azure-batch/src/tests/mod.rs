mod shell;

use davit_sdk::*;
use serde_json::{Value, json};

use crate::account::Account;
use crate::runs::Runs;
use crate::status::Task;
use crate::task::{self, Handle};
use crate::{Batch, origin};

fn report(task: Value, notes: Option<&str>) -> Report {
    let handle = Handle { inits: strings(["init"]), apps: strings(["a", "a-b"]), ..Handle::default() };
    serde_json::from_value::<Task>(task).unwrap().report(&handle, notes)
}

fn exit_codes(report: &Report) -> Vec<Option<i32>> {
    let code =
        |state: &ContainerState| if let ContainerState::Terminated(end) = state { Some(end.exit_code) } else { None };
    report.containers.iter().map(|container| code(&container.state)).collect()
}

#[test]
fn the_command_line_and_the_stored_pod_hold_no_secret() {
    let mut workload = testing::workload();
    let plain = task::translate(&workload, "pause").unwrap();
    workload.containers[0].env = vec![EnvVar { name: "KEY".into(), value: EnvValue::Secret("hush".into()) }];
    let secret = task::translate(&workload, "pause").unwrap();
    assert_eq!(secret["commandLine"], plain["commandLine"]);
    assert_eq!(secret["environmentSettings"][0], plain["environmentSettings"][0]);
    assert!(secret["commandLine"].as_str().unwrap().len() < 32_768);
}

#[test]
fn text_that_cannot_stay_text_is_refused() {
    let refusal = |edit: fn(&mut Container)| {
        let mut workload = testing::workload();
        edit(&mut workload.containers[0]);
        task::translate(&workload, "pause").unwrap_err().message
    };
    assert!(refusal(|c| c.args = strings(["a\0b"])).contains("NUL"));
    assert!(refusal(|c| c.mounts = vec![Mount { path: "/a:rw".into(), ..Mount::default() }]).contains("colon"));
    assert!(refusal(|c| c.args = vec!["x".repeat(1 << 20)]).contains("a Batch task holds"));
}

#[test]
fn only_this_nodes_tasks_are_swept_and_old_ones_are_adopted_by_uid() {
    let workload = testing::workload();
    let ours = task::translate(&workload, "pause").unwrap()["displayName"].as_str().unwrap().to_owned();
    assert_eq!(task::own_workload(&ours), Some(workload.id.clone()));
    for other in [&ours.replace("test-node", "other"), &ours.replace("test-cluster", "other"), "render frame 7"] {
        assert!(task::own_workload(other).is_none() && !task::names(other, &workload.id));
    }
    assert!(task::names(&workload.id.uid, &workload.id) && task::own_workload(&workload.id.uid).is_none());
}

#[test]
fn containers_are_ready_only_while_the_task_runs() {
    for (state, ready) in [("active", false), ("preparing", false), ("running", true), ("completed", false)] {
        let found = report(json!({"id": "t", "state": state}), None);
        assert_eq!((found.containers[1].ready, found.ips), (ready, vec![]), "{state}");
    }
}

#[test]
fn a_completed_task_may_lack_its_exit_code_or_its_failure() {
    let completed = |execution| report(json!({"id": "t", "state": "completed", "executionInfo": execution}), None);
    assert_eq!(exit_codes(&completed(json!({"exitCode": 0}))), [Some(0); 3]);
    assert_eq!(exit_codes(&completed(json!({"exitCode": 3}))), [Some(0), Some(3), Some(3)]);
    let lost = completed(json!({"failureInfo": {"code": "DiskFull", "message": "No room."}}));
    assert_eq!((exit_codes(&lost)[1], &*lost.reason, &*lost.message), (Some(1), "DiskFull", "No room."));
}

#[test]
fn the_runners_notes_give_each_container_its_own_end() {
    let task = || json!({"id": "t", "state": "completed", "executionInfo": {"exitCode": 7}});
    let notes = "init Started 0 1\ninit Exited 0 2\na Started 0 3\na-b Started 0 3\na Exited 2 4\na BackOff 0 4\n\
                 a Started 0 5\na Exited 0 6\na-b Exited 7 9\na Star";
    let found = report(task(), Some(notes));
    assert_eq!((exit_codes(&found), &*found.reason), (vec![Some(0), Some(0), Some(7)], ""));
    assert_eq!((found.containers[1].instance, found.containers[1].previous.as_ref().unwrap().exit_code), (1, 2));

    assert_eq!(exit_codes(&report(task(), Some("init Started 0 1\ninit Exited 7 2\n"))), [Some(7), None, None]);
    assert_eq!(report(task(), Some("init ErrImagePull 1 1\n")).reason, "ErrImagePull");
}

#[test]
fn a_second_run_is_noticed_whether_or_not_batch_counts_it() {
    // Each step is a task's state, its start in minutes and its requeue count. Gives the last report.
    let follow = |mut handle: Handle, steps: &[(&str, u64, u32)]| {
        let mut last = Report::default();
        for (state, minute, requeues) in steps {
            let start = time::format(testing::START + minute * 60 * time::SECOND);
            let execution = json!({"startTime": start, "requeueCount": requeues, "exitCode": 0});
            let task: Task =
                serde_json::from_value(json!({"id": "t", "state": state, "executionInfo": execution})).unwrap();
            last = task.report(&handle, None);
            handle = serde_json::from_str(last.handle.as_deref().unwrap()).unwrap();
        }
        last
    };
    let adopted = Handle { apps: strings(["a"]), ..Handle::default() };
    let new = Handle { runs: Some(Runs::default()), ..adopted.clone() };
    for steps in [
        &[("active", 0, 1)][..],
        &[("running", 0, 0), ("active", 0, 0), ("running", 0, 0)],
        &[("running", 0, 0), ("running", 5, 0)],
        &[("running", 0, 0), ("running", 5, 1)],
        &[("running", 0, 0), ("active", 0, 1), ("running", 5, 1)],
    ] {
        let once = follow(new.clone(), steps);
        assert_eq!((once.state, &*once.reason), (WorkloadState::Stopped, "Disrupted/Requeued"), "{steps:?}");
        let again = follow(Handle { restarts: true, ..new.clone() }, steps);
        assert!(again.state != WorkloadState::Stopped && again.containers[0].instance == 1, "{steps:?}");
    }
    let running = serde_json::from_value::<Task>(json!({"id": "t", "state": "running"})).unwrap();
    let crashed = running.report(&Handle { restarts: true, ..new.clone() }, Some("a Started 0 1\na Started 0 2\n"));
    let crashed = serde_json::from_str(&crashed.handle.unwrap()).unwrap();
    assert_eq!(follow(crashed, &[("running", 5, 1)]).containers[0].instance, 2);
    assert_eq!(follow(adopted, &[("running", 5, 1), ("running", 5, 1)]).state, WorkloadState::Active);
    assert_eq!(follow(new, &[("completed", 5, 1)]).reason, "");
}

#[test]
fn the_job_is_named_after_the_node_and_the_host_after_the_cloud() {
    let settings =
        Settings::from_pairs([("account", "Acme"), ("region", "China North"), ("pool", "p"), ("api-version", "1")]);
    assert_eq!(Account::new(&settings).unwrap().job, "test-node");
    assert_eq!(origin(&settings).unwrap(), "https://acme.chinanorth.{batch-suffix}");
}

#[test]
fn a_missing_setting_stops_the_start() {
    testing::set_settings([("pool", "p"), ("account", "acme")]);
    assert!(Batch::configure().unwrap_err().message.contains("`region`"));
}
