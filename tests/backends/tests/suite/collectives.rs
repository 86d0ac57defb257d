//! Programs of several devices.

use std::collections::HashMap;
use std::time::Duration;

use ferrule::distributed::{GroupOptions, Secret};
use ferrule::{
    Buffer, Client, Code, CompileOptions, CpuOptions, Device, Executable, Execution, HostArray,
    KeyValueStore, get_distributed_cpu_client,
};
use ferrule_core::sync::Mutex;

use crate::Subject;
use crate::programs::{ADD_INFEED, ENDLESS, assert_fails, compile, run, values, vector};

const ALL: &str = "replica_groups = dense<> : tensor<0x0xi64>";
const CHANNEL: &str = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

/// An op that sums `operand`, a vector of two, over some groups.
fn sum(operand: &str, attributes: &str) -> String {
    format!(
        r#""stablehlo.all_reduce"({operand}) ({{
           ^bb0(%a: tensor<f32>, %b: tensor<f32>):
             %c = stablehlo.add %a, %b : tensor<f32>
             stablehlo.return %c : tensor<f32>
           }}) {{{attributes}}} : (tensor<2xf32>) -> tensor<2xf32>"#
    )
}

/// A program from the vector `%x`, which it is given to keep, to the vector `%y`.
fn program(body: &str) -> String {
    format!(
        "func.func @main(%x: tensor<2xf32> {{tf.aliasing_output = 0 : i32}}) -> tensor<2xf32> {{
           {body}
           return %y : tensor<2xf32>
         }}"
    )
}

fn total() -> String {
    program(&format!("%y = {}", sum("%x", ALL)))
}

/// Defines `%replica`, an `i32`.
const REPLICA: &str = "%id = stablehlo.replica_id : tensor<ui32>
    %replica = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>";

fn compile_for(client: &Client, text: &str, replicas: usize, partitions: usize) -> Executable {
    let mut options = CompileOptions::default();
    (options.num_replicas, options.num_partitions) = (replicas, partitions);
    client.compile(text, &options).unwrap()
}

fn on(device: &Device, values: &[f32]) -> Buffer {
    let array = HostArray::from_vec(values.to_vec(), &[values.len()]).unwrap();
    device.client().buffer_from_host(array, Some(device), Default::default()).unwrap()
}

/// `[1, 10^rank]` on each device, so that a sum shows who was in it.
fn inputs(executable: &Executable) -> Vec<Buffer> {
    let input = |(rank, device)| on(device, &[1.0, 10_f32.powi(rank)]);
    (0..).zip(&executable.local_devices()).map(input).collect()
}

fn launch(executable: &Executable, inputs: &[Buffer]) -> ferrule::Result<Vec<Buffer>> {
    let lists = Vec::from_iter(inputs.iter().map(|input| [input]));
    let executions = executable.execute_sharded(&Vec::from_iter(lists.iter().map(|it| &it[..])))?;
    Ok(executions.into_iter().map(|Execution { mut results, .. }| results.remove(0)).collect())
}

fn results(executable: &Executable) -> Vec<Vec<f32>> {
    launch(executable, &inputs(executable)).unwrap().iter().map(values).collect()
}

pub fn each_device_knows_its_place(subject: Subject) {
    let text = "func.func @main() -> (tensor<ui32>, tensor<ui32>) {
        %0 = stablehlo.replica_id : tensor<ui32>
        %1 = stablehlo.partition_id : tensor<ui32>
        return %0, %1 : tensor<ui32>, tensor<ui32> }";
    let (client, mut options) = (subject.with_devices(7), CompileOptions::default());
    (options.num_replicas, options.num_partitions) = (2, 3);
    options.device_assignment = Some(vec![vec![6, 1, 4], vec![0, 5, 2]]);
    let executable = client.compile(text, &options).unwrap();
    let places = executable.local_logical_device_ids();
    assert_eq!(places, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]);
    let executions = executable.execute_sharded(&[&[][..]; 6]).unwrap();
    for ((execution, place), id) in executions.iter().zip(places).zip([6, 1, 4, 0, 5, 2]) {
        let read = |at: usize| execution.results[at].to_vec::<u32>().unwrap()[0] as usize;
        assert_eq!(((read(0), read(1)), execution.results[0].device().id()), (place, id));
    }
    options.device_assignment = Some(vec![vec![6, 1, 4], vec![0, 1, 2]]);
    assert_fails(client.compile(text, &options), Code::InvalidArgument, &[":1 twice"]);
}

pub fn groups_are_formed_in_every_mode(subject: Subject) {
    let client = subject.with_devices(4);
    let apart = "replica_groups = dense<[[0], [1]]> : tensor<2x1xi64>";
    let flat = "replica_groups = dense<[[3, -1, -1], [2, 0, 1]]> : tensor<2x3xi64>";
    let reversed = "source_target_pairs = dense<[[1, 0]]> : tensor<1x2xi64>";
    let permute = format!(
        r#""stablehlo.collective_permute"(%x) {{{reversed}, {CHANNEL}}} : (tensor<2xf32>) -> tensor<2xf32>"#
    );
    for (op, expected) in [
        (sum("%x", ALL), [101.0, 1010.0, 101.0, 1010.0]),
        (sum("%x", &format!("{apart}, {CHANNEL}")), [11.0, 11.0, 1100.0, 1100.0]),
        (
            sum("%x", &format!("{flat}, {CHANNEL}, use_global_device_ids")),
            [111.0, 111.0, 111.0, 1e3],
        ),
        (permute, [10.0, 0.0, 1000.0, 0.0]),
    ] {
        let found = results(&compile_for(&client, &program(&format!("%y = {op}")), 2, 2));
        assert_eq!(Vec::from_iter(found.iter().map(|result| result[1])), expected, "{op}");
    }
}

pub fn collectives_run_within_loops_and_branches(subject: Subject) {
    let pairs = "replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>";
    // The first pair sums three times and the second never, and then all four meet.
    let body = format!(
        r#"{REPLICA}
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %three = stablehlo.constant dense<3> : tensor<i32>
        %pair = stablehlo.shift_right_logical %replica, %one : tensor<i32>
        %end:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, tensor<2xf32> cond {{
          %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %w = "stablehlo.case"(%pair) ({{
            %s = {}
            stablehlo.return %s : tensor<2xf32>
          }}, {{
            stablehlo.return %v : tensor<2xf32>
          }}) : (tensor<i32>) -> tensor<2xf32>
          %next = stablehlo.add %i, %one : tensor<i32>
          stablehlo.return %next, %w : tensor<i32>, tensor<2xf32>
        }}
        %y = {}"#,
        sum("%v", pairs),
        sum("%end#1", ALL)
    );
    let executable = compile_for(&subject.with_devices(4), &program(&body), 4, 1);
    assert_eq!(results(&executable), [[18.0, 1188.0]; 4]);
}

pub fn launches_from_many_threads_keep_one_order(subject: Subject) {
    let client = subject.with_devices(6);
    let assignments = [vec![0, 1, 2, 3, 4, 5], vec![5, 3, 1], vec![1, 0], vec![4, 0, 3, 2]];
    std::thread::scope(|scope| {
        for ids in assignments {
            let mut options = CompileOptions::default();
            options.num_replicas = ids.len();
            options.device_assignment = Some(ids.iter().map(|&id| vec![id]).collect());
            let executable = client.compile(total(), &options).unwrap();
            scope.spawn(move || {
                // More than may be in flight, with copies between the devices among them.
                let devices = executable.local_devices();
                let launched = Vec::from_iter((0..100).map(|_| {
                    let mut sums = launch(&executable, &inputs(&executable)).unwrap();
                    sums[0] = sums[1].copy_to_device(&devices[0]).unwrap();
                    launch(&executable, &sums).unwrap()
                }));
                let expected = (ids.len() * ids.len()) as f32;
                assert!(launched.iter().flatten().all(|result| values(result)[0] == expected));
            });
        }
    });
}

pub fn a_failed_replica_is_named_and_the_next_launch_works(subject: Subject) {
    let client = subject.with_devices(3);
    let executable = compile_for(&client, &total(), 3, 1);
    let mut arguments = inputs(&executable);
    arguments[1] = run(&compile(&client, ADD_INFEED), &[&arguments[1]]);
    let doomed = launch(&executable, &arguments).unwrap();
    let wrong = [HostArray::from_slice(&[1.0_f32], &[1]).unwrap()];
    client.device(1).unwrap().transfer_to_infeed(&wrong).unwrap();
    assert_fails(doomed[1].block_until_ready(), Code::InvalidArgument, &["infeed"]);
    for other in [0, 2] {
        assert_fails(doomed[other].block_until_ready(), Code::Aborted, &["replica 1", "infeed"]);
    }
    assert_eq!(results(&executable), [[3.0, 111.0]; 3]);
}

pub fn an_interrupted_replica_stops_the_others(subject: Subject) {
    let client = subject.with_devices(3);
    let summing = sum("%x", ALL).replace("2xf32", "f32");
    let text = ENDLESS.replace("stablehlo.add %x, %x : tensor<f32>", &summing);
    let endless = compile_for(&client, &text, 3, 1);
    let one = client.buffer_from_slice(&[1.0_f32], &[]).unwrap();
    let ones = client.devices().into_iter().map(|device| one.copy_to_device(&device).unwrap());
    let running = launch(&endless, &Vec::from_iter(ones)).unwrap();
    let event = running[2].ready().unwrap();
    assert_eq!(event.wait_timeout(Duration::from_millis(50)), None);
    event.interrupt();
    assert_fails(event.wait(), Code::Cancelled, &[]);
    assert_fails(running[0].block_until_ready(), Code::Aborted, &["replica 2", "CANCELLED"]);
    assert_eq!(results(&compile_for(&client, &total(), 3, 1)), [[3.0, 111.0]; 3]);
}

pub fn replicas_that_disagree_are_told(subject: Subject) {
    let client = subject.with_devices(2);
    let permute = r#""stablehlo.collective_permute"(%x)
        {source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>"#;
    for (other, words) in [
        (permute, ["replica 1", "collective_permute(2 x f32)"]),
        ("stablehlo.abs %x : tensor<2xf32>", ["replica 1", "ended its launch"]),
    ] {
        let body = format!(
            r#"{REPLICA}
            %y = "stablehlo.case"(%replica) ({{ %s = {} stablehlo.return %s : tensor<2xf32> }},
              {{ %s = {other} stablehlo.return %s : tensor<2xf32> }}) : (tensor<i32>) -> tensor<2xf32>"#,
            sum("%x", ALL)
        );
        let executable = compile_for(&client, &program(&body), 2, 1);
        let launched = launch(&executable, &inputs(&executable)).unwrap();
        assert_fails(launched[0].block_until_ready(), Code::InvalidArgument, &words);
    }
}

pub fn shards_can_be_launched_one_by_one(subject: Subject) {
    let client = subject.with_devices(2);
    let executable = compile_for(&client, &total(), 2, 1);
    let start = |executable: &Executable, id| {
        let device = client.device(id).unwrap();
        executable
            .execute_on(&[&on(&device, &[1.0, 2.0])], Some(&device))
            .unwrap()
            .results
            .remove(0)
    };
    let started = [1, 1, 0, 0].map(|id| start(&executable, id));
    assert!(started.iter().all(|result| values(result) == [2.0, 4.0]));
    assert_fails(executable.execute(&[&started[2]]), Code::InvalidArgument, &["execute_sharded"]);

    // The next launch may or may not find the lonely one still waiting.
    for _ in 0..50 {
        let lonely = start(&executable, 0);
        assert_eq!(results(&executable), [[2.0, 11.0]; 2]);
        assert_fails(lonely.block_until_ready(), Code::Aborted, &["replica 1", "never launched"]);
    }

    let mut options = CompileOptions::default();
    (options.num_replicas, options.device_assignment) = (2, Some(vec![vec![1], vec![0]]));
    let other = client.compile(total(), &options).unwrap();
    let crossed = [(&executable, 0), (&other, 0), (&other, 1), (&executable, 1)];
    let crossed = crossed.map(|(executable, id)| start(executable, id));
    let errors = Vec::from_iter(crossed.iter().filter_map(|it| it.block_until_ready().err()));
    assert!(errors.iter().any(|error| error.message().contains("same order")), "{errors:?}");
}

pub fn a_refused_sharded_launch_donates_nothing(subject: Subject) {
    let client = subject.with_devices(3);
    let executable = compile_for(&client, &total(), 3, 1);
    let mut arguments = inputs(&executable);
    assert_fails(launch(&executable, &arguments[..2]), Code::InvalidArgument, &["3 devices"]);
    arguments.swap(1, 2);
    assert_fails(launch(&executable, &arguments), Code::InvalidArgument, &["replica 1", ":2"]);
    arguments.swap(1, 2);
    arguments[2].delete();
    assert_fails(launch(&executable, &arguments), Code::InvalidArgument, &["replica 2", "deleted"]);
    arguments[2] = inputs(&executable).remove(2);
    assert_eq!(values(&launch(&executable, &arguments).unwrap()[0]), [3.0, 111.0]);
    assert!(arguments.iter().all(Buffer::is_deleted));
}

pub fn stored_executables_keep_their_devices(subject: Subject) {
    let (first, second) = (subject.with_devices(3), subject.with_devices(3));
    let mut options = CompileOptions::default();
    (options.num_replicas, options.device_assignment) = (2, Some(vec![vec![2], vec![0]]));
    for original in [first.compile(total(), &options).unwrap(), compile_for(&first, &total(), 3, 1)]
    {
        let bytes = first.serialize_executable(&original).unwrap();
        let loaded = second.deserialize_executable(&bytes, None).unwrap();
        assert_eq!(loaded.device_assignment(), original.device_assignment());
        assert_eq!(loaded.fingerprint(), original.fingerprint());
        assert_eq!(results(&loaded), results(&original));
    }
}

pub fn buffers_reach_their_receivers(subject: Subject) {
    let client = subject.with_devices(2);
    let x = vector(&client, &[1.0, 2.0]);
    let (shapes, device) = (vec![x.shape().clone(); 3], client.device(1).unwrap());
    let made = client.make_cross_host_receive_buffers(&shapes, &device).unwrap();
    let [(first, filled), (second, failed), (_, abandoned)] = made.try_into().unwrap();
    let longer = vector(&client, &[1.0, 2.0, 3.0]);
    assert_fails(longer.copy_to_remote_device(&first), Code::InvalidArgument, &["tensor<2xf32>"]);
    assert_fails(x.copy_to_remote_device(b"nothing"), Code::InvalidArgument, &["descriptor"]);
    assert!(!filled.ready().unwrap().is_complete());
    x.copy_to_remote_device(&first).unwrap().block_until_ready().unwrap();
    assert_eq!((values(&filled), filled.device()), (vec![1.0, 2.0], &device));
    assert_fails(x.copy_to_remote_device(&first), Code::InvalidArgument, &["only once"]);

    let sent = run(&compile(&client, ADD_INFEED), &[&x]).copy_to_remote_device(&second).unwrap();
    crate::programs::feed(&client, &[1.0]);
    assert_fails(failed.block_until_ready(), Code::InvalidArgument, &["node 0", "infeed"]);
    assert_fails(sent.block_until_ready(), Code::InvalidArgument, &["infeed"]);
    abandoned.ready().unwrap().interrupt();
    assert_fails(abandoned.block_until_ready(), Code::Cancelled, &[]);
}

#[test]
fn cpu_clients_meet_through_any_store() {
    #[derive(Default)]
    struct Store(Mutex<HashMap<String, Vec<u8>>>);
    impl KeyValueStore for Store {
        fn set(&self, key: &str, value: &[u8]) -> ferrule::Result<()> {
            self.0.lock().insert(key.into(), value.into());
            Ok(())
        }

        fn get(&self, _: &str, _: Duration) -> ferrule::Result<Vec<u8>> {
            unreachable!("a wait could not be interrupted")
        }

        fn try_get(&self, key: &str) -> ferrule::Result<Option<Vec<u8>>> {
            Ok(self.0.lock().get(key).cloned())
        }
    }

    let (store, mut group) = (Store::default(), GroupOptions::default());
    group.token = Some(Secret::new("a secret that only this test has").unwrap());
    group.store_host = Some("127.0.0.1".into());
    let node = |id: usize| {
        let mut options = CpuOptions::default();
        options.num_devices = Some(id + 1);
        let client = get_distributed_cpu_client(&options, &store, id, 2, &group).unwrap();
        let owners = Vec::from_iter(client.devices().iter().map(Device::process_index));
        assert_eq!((client.process_index(), owners), (id, vec![0, 1, 1]));
        results(&compile_for(&client, &total(), 3, 1))
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| node(1));
        assert_eq!([node(0), other.join().unwrap()].concat(), [[3.0, 12.0]; 3]);
    });
}
